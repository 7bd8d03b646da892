# "controller" keeps `labelprop run` up. "cronjob" runs `labelprop sync` on a schedule.
mode: controller

image:
  # A released chart names its own image here. From a checkout, build one, push it, and name it.
  repository: labelprop
  # Empty means the chart's appVersion.
  tag: ""
  # As in "sha256:...". It wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# labelprop's config file, as a mapping, or as text: --set-file config=labelprop.yaml
# With none, the keys that an earlier config made stay on the Nodes. The text "{}" has no settings, and removes them.
config:

# The Secret with the Hetzner token, in labelprop's namespace. A read-only token is enough.
token:
  secret: hcloud
  key: token

# Empty means Helm's --namespace, or kube-system when that is "default".
namespace: ""
# Of every object. Helm's release name is not part of it.
name: labelprop

controller:
  # They prefer separate Nodes. Under hostNetwork each needs its own, so a cluster of one Node then needs 1.
  replicas: 2
  # For metrics and probes. Empty means 8080, or 19780 under hostNetwork, where NodeLocal DNS may have 8080.
  port:
  # Where that port listens under hostNetwork: "loopback", or "node" for the Node's own address, which is
  # public if it has no private one. "auto" means loopback, unless the ServiceMonitor has to reach it.
  hostAddress: auto
  # These two need the Prometheus Operator. Their labels are for its selectors.
  serviceMonitor:
    enabled: false
    labels: {}
  alerts:
    enabled: false
    labels: {}
    # The guide that each alert links to. A released chart has its full URL here.
    runbookUrl: docs/guides/troubleshooting.md

cronjob:
  schedule: "* * * * *"

serviceAccount:
  create: true
  # Empty means `name`. The admission policy confines accounts of this name in every namespace,
  # so choose one that no other program uses.
  name: ""
  annotations: {}

rbac:
  # docs/security.md lists the rights to grant without it.
  create: true

# Confines the service account to what labelprop writes, and keeps kubelets from changing
# labelprop's annotations. Needs Kubernetes 1.30.
admissionPolicy:
  enabled: true

# Starts before the pod network does. The "restricted" Pod Security level does not permit it.
hostNetwork: false
priorityClassName: system-cluster-critical
nodeSelector: {}
# Each key replaces the chart's own: nodeAffinity prefers the control plane, and podAntiAffinity keeps replicas apart.
affinity: {}
# Both lists are added to the tolerations that bootstrap needs.
tolerations: []
extraTolerations: []

podLabels: {}
podAnnotations: {}
# For a trial that writes nothing: [--dry-run]
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
logFormat: json

# docs/performance.md has the measurements: at 5,000 Nodes the limit leaves room for `kubectl exec` too.
resources:
  requests:
    cpu: 10m
    memory: 80Mi
  limits:
    memory: 256Mi
