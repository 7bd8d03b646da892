{{- $monitor := .Values.controller.serviceMonitor }}
{{- $alerts := .Values.controller.alerts }}
{{- if and (or $monitor.enabled $alerts.enabled) (ne .Values.mode "controller") }}
{{- fail "controller.serviceMonitor and controller.alerts need mode: controller, since a CronJob serves no metrics" }}
{{- end }}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  namespace: {{ include "labelprop.namespace" . | quote }}
  name: {{ .Values.name | quote }}
  labels:
    {{- mergeOverwrite (include "labelprop.labels" . | fromYaml) ($monitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "labelprop.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
{{- if $alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  namespace: {{ include "labelprop.namespace" . | quote }}
  name: {{ .Values.name | quote }}
  labels:
    {{- mergeOverwrite (include "labelprop.labels" . | fromYaml) ($alerts.labels | default dict) | toYaml | nindent 4 }}
spec:
  {{- $rules := .Files.Get "alerts.yaml" | fromYaml }}
  {{- range (first $rules.groups).rules }}
    {{- $_ := set .annotations "runbook_url" ($alerts.runbookUrl | default .annotations.runbook_url) }}
  {{- end }}
  {{- toYaml $rules | nindent 2 }}
{{- end }}
