# "controller" keeps `labelprop run` up. "cronjob" runs `labelprop sync` on a schedule.
mode: controller

image:
  # No image is published: build one, push it, and name it here.
  repository: labelprop
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# labelprop's config file, as a mapping, or as text: --set-file config=labelprop.yaml
config:

# The Secret with the Hetzner token, in labelprop's namespace. A read-only token is enough.
token:
  secret: hcloud
  key: token

# Empty means Helm's --namespace, or kube-system when that is "default".
namespace: ""
# Of every object, the service account included.
name: labelprop

controller:
  # Each on its own Node. A cluster of one Node needs 1.
  replicas: 2
  port: 8080
  # These two need the Prometheus Operator. Their labels are for its selectors.
  serviceMonitor:
    enabled: false
    labels: {}
  alerts:
    enabled: false
    labels: {}

cronjob:
  schedule: "* * * * *"

# Confines the service account to labels, taints and our own annotations. Needs Kubernetes 1.30.
admissionPolicy:
  enabled: true

# Starts before the pod network does. The "restricted" Pod Security level does not permit it.
hostNetwork: false
priorityClassName: system-cluster-critical
nodeSelector: {}
# In addition to those that bootstrap needs.
extraTolerations: []
extraEnv: []
logFormat: json

# docs/performance.md has the measurements: at 5,000 Nodes the limit leaves room for `kubectl exec` too.
resources:
  requests:
    cpu: 10m
    memory: 80Mi
  limits:
    memory: 256Mi
