"""Logs in to Kubernetes."""
