"""How labels, taints, selectors and our ownership record are spelled."""
