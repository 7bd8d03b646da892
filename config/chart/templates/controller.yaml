{{- if eq .Values.mode "controller" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "labelprop.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  revisionHistoryLimit: 3
  # No surge: with one replica on each Node, an extra pod may have nowhere to go.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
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
    - {name: metrics, port: {{ .Values.controller.port }}, targetPort: metrics}
{{- end }}
