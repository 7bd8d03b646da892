"""Decides which labels to write on servers."""
