"""The Hetzner Cloud API."""
