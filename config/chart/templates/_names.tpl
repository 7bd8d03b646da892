{{- define "labelprop.namespace" -}}
{{ .Values.namespace | default (eq .Release.Namespace "default" | ternary "kube-system" .Release.Namespace) }}
{{- end }}

{{- define "labelprop.selector" -}}
app.kubernetes.io/name: labelprop
app.kubernetes.io/instance: {{ .Values.name | quote }}
{{- end }}

{{- define "labelprop.clusterMetadata" -}}
name: {{ .Values.name | quote }}
labels:
  {{- include "labelprop.selector" . | nindent 2 }}
{{- end }}

{{- define "labelprop.metadata" -}}
namespace: {{ include "labelprop.namespace" . | quote }}
{{ include "labelprop.clusterMetadata" . }}
{{- end }}
