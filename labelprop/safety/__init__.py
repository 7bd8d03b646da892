"""The rules that hold unsafe changes. No I/O. Start with `rules`."""
