{{- /* Reading the settings checks them, even when no other template needs them. */}}
{{- $_ := include "labelprop.settings" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "labelprop.metadata" . | nindent 2 }}
data:
  {{- dict "labelprop.yaml" (printf "%s\n" (include "labelprop.config" .)) | toYaml | nindent 2 }}
