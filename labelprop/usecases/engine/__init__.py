"""The engine that every command shares. Start with `reconcile`."""
