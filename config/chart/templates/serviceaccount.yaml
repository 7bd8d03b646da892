{{- if ne (.Values.serviceAccount).create false -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ include "labelprop.namespace" . | quote }}
  name: {{ include "labelprop.serviceAccount" . | quote }}
  labels:
    {{- include "labelprop.labels" . | nindent 4 }}
  {{- with (.Values.serviceAccount).annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
