"""Reads the config, groups files and other tools' files."""
