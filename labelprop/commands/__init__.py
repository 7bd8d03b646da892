"""One module or folder for each command: its options, its job and its output."""
