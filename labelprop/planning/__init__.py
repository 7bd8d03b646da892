"""Decides what to change on Nodes. No I/O. Start with `planner`."""
