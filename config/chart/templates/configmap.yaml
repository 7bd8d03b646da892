{{- /* Reading the settings checks them, even when no other template needs them. */}}
{{- $_ := include "labelprop.settings" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "labelprop.metadata" . | nindent 2 }}
data:
  {{- $text := include "labelprop.config" . }}
  {{- dict "labelprop.yaml" (and $text (printf "%s\n" $text)) | toYaml | nindent 2 }}
