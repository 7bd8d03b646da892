apiVersion: v2
name: labelprop
description: Makes a Hetzner Cloud server's labels the source of truth for its Kubernetes Node
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [hetzner, hcloud, kops, node-labels, taints]
