"""Makes a Hetzner Cloud server's labels the source of truth for its Kubernetes Node."""

__version__ = "0.1.0"
