{{- if ne (.Values.rbac).create false -}}
{{- $controller := eq .Values.mode "controller" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "labelprop.clusterMetadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, {{ if $controller }}watch, {{ end }}patch]
  # Reading is for the last-target rule. Patching asks HCCM for an update, unless loadBalancers.enabled is false.
  - apiGroups: [""]
    resources: [services]
    verbs: [list{{ if $controller }}, watch{{ end }}{{ if include "labelprop.follows" . }}, patch{{ end }}]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- if include "labelprop.readsPods" . }}
  # Left out under policy.workloads: ignore. Listing pods also shows their plain environment variables.
  - apiGroups: [""]
    resources: [pods, persistentvolumes, persistentvolumeclaims, namespaces]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, statefulsets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [list]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [list]
  # Other programs that select Nodes. A rule for a program that is not installed does nothing.
  {{- /* `make manifests` writes the rest of this block, from labelprop/model/other_kinds.py. */}}
  - apiGroups: [cilium.io]
    resources: [ciliumbgpclusterconfigs, ciliumbgppeeringpolicies, ciliuml2announcementpolicies, ciliumegressgatewaypolicies, ciliumclusterwidenetworkpolicies]
    verbs: [list]
  - apiGroups: [metallb.io]
    resources: [l2advertisements, bgpadvertisements, bgppeers]
    verbs: [list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [resourceflavors]
    verbs: [list]
  - apiGroups: [actions.github.com]
    resources: [autoscalingrunnersets]
    verbs: [list]
  - apiGroups: [keda.sh]
    resources: [scaledjobs]
    verbs: [list]
  - apiGroups: [crd.projectcalico.org]
    resources: [ippools, bgppeers]
    verbs: [list]
  - apiGroups: [upgrade.cattle.io]
    resources: [plans]
    verbs: [list]
  - apiGroups: [piraeus.io]
    resources: [linstorsatelliteconfigurations]
    verbs: [list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "labelprop.metadata" . | nindent 2 }}
rules:
  # RBAC cannot narrow "create" by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # labelprop-state is the lock that every writer takes, and the brake's memory.
  # labelprop creates it, since a GitOps tool would keep resetting the chart's.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ if $controller }}labelprop, {{ end }}labelprop-state]
    verbs: [get, update]
  {{- if $controller }}
  # The mounted copy of the config can lag by a minute or more.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ .Values.name | quote }}]
    verbs: [get]
  {{- end }}
{{- /* Commands find the installation by the ClusterRoleBinding: its label, its subject's namespace, and its name, which the ConfigMap shares. */}}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include (eq $kind "Role" | ternary "labelprop.metadata" "labelprop.clusterMetadata") $ | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $.Values.name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "labelprop.serviceAccount" $ | quote }}
    namespace: {{ include "labelprop.namespace" $ | quote }}
{{- end }}
{{- end }}
