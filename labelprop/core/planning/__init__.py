"""Decides what to change on Nodes. Start with `planner`."""
