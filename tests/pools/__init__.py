"""Random histories of a pool, checked against what `push` promises."""
