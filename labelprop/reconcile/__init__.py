"""The one pass that every command makes. Start with `one_pass`."""
