"""What the commands do, in terms of the core and of the protocols in `ports`."""
