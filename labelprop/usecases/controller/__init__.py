"""`run`: the same planner and applier as `sync`, called whenever there is a reason to."""
