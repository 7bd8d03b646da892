{{- $controller := eq .Values.mode "controller" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "labelprop.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "labelprop.clusterMetadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, {{ if $controller }}watch, {{ end }}patch]
  # Reading is for the last-target rule. Patching is needed under loadBalancers.enabled alone.
  - apiGroups: [""]
    resources: [services]
    verbs: [list{{ if $controller }}, watch{{ end }}{{ if include "labelprop.follows" . }}, patch{{ end }}]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
{{- range $kind := $controller | ternary (list "ClusterRole" "Role") (list "ClusterRole") }}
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
    name: {{ $.Values.name | quote }}
    namespace: {{ include "labelprop.namespace" $ | quote }}
{{- end }}
{{- if $controller }}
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
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [labelprop]
    verbs: [get, update]
{{- end }}
