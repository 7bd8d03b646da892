apiVersion: v2
name: labelprop
description: Makes a Hetzner Cloud server's labels the source of truth for its Kubernetes Node
type: application
# `make manifests` copies both from labelprop/version.py.
version: "0.5.0"
appVersion: "0.5.0"
# The admission policies need 1.30.
kubeVersion: ">=1.27.0-0"
keywords: [hetzner, hcloud, kops, node-labels, taints]
