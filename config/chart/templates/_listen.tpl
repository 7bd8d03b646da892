{{/* Where the controller serves metrics and probes. */}}
{{- define "labelprop.port" -}}
{{ .Values.controller.port | default (.Values.hostNetwork | ternary 19780 8080) }}
{{- end }}

{{/* Empty means every address, which is safe only on the pod network. */}}
{{- define "labelprop.host" -}}
{{- $address := .Values.controller.hostAddress | default "auto" }}
{{- $scraped := .Values.controller.serviceMonitor.enabled }}
{{- if not .Values.hostNetwork }}
{{- else if and $scraped (eq $address "loopback") }}
  {{- fail "controller.serviceMonitor cannot reach a port on loopback. Set controller.hostAddress to node." }}
{{- else if or $scraped (eq $address "node") }}$(POD_IP)
{{- else }}127.0.0.1
{{- end }}
{{- end }}
