"""`label`, `taint` and `push`: the commands that write server labels."""
