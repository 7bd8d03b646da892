"""Kubernetes itself is the judge of what a plan says about pods."""
