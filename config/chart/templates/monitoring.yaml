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
  {{- include "labelprop.metadata" . | nindent 2 }}
    {{- with $monitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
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
  {{- include "labelprop.metadata" . | nindent 2 }}
    {{- with $alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "alerts.yaml" | trim | nindent 2 }}
{{- end }}
