{{- if eq .Values.mode "controller" -}}
{{- /*
A pod with a bad config never becomes ready, so a rollout must keep an old pod until a new one is.
Of several replicas, one stops first: if each needs its own Node, an extra pod may have nowhere to go.
A lone replica stays until its successor is ready, unless the two could not share a Node.
*/}}
{{- $running := lookup "apps/v1" "Deployment" (include "labelprop.namespace" .) .Values.name }}
{{- $apart := or
  .Values.hostNetwork
  ((.Values.affinity).podAntiAffinity).requiredDuringSchedulingIgnoredDuringExecution
  (dig "spec" "template" "spec" "affinity" "podAntiAffinity" "requiredDuringSchedulingIgnoredDuringExecution" nil $running) }}
{{- $surge := and (eq (int .Values.controller.replicas) 1) (not $apart) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "labelprop.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  revisionHistoryLimit: 3
  strategy:
    rollingUpdate: {{ if $surge }}{maxSurge: 1, maxUnavailable: 0}{{ else }}{maxSurge: 0, maxUnavailable: 1}{{ end }}
  selector:
    matchLabels:
      {{- include "labelprop.selector" . | nindent 6 }}
  template:
    {{- include "labelprop.pod" . | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "labelprop.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "labelprop.selector" . | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "labelprop.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "labelprop.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ include "labelprop.port" . }}, targetPort: metrics}
{{- end }}
