"""Files that users write or save."""
