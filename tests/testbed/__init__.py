"""A real etcd and kube-apiserver, with Hetzner and HCCM simulated. Everything listens on loopback."""
