{{/*
Names and labels. Throughout the templates, a value may be missing altogether:
`helm upgrade --reuse-values` keeps the defaults of the chart that it upgrades from.
*/}}
{{- define "labelprop.namespace" -}}
{{ .Values.namespace | default (eq .Release.Namespace "default" | ternary "kube-system" .Release.Namespace) }}
{{- end }}

{{- define "labelprop.serviceAccount" -}}
{{ (.Values.serviceAccount).name | default .Values.name }}
{{- end }}

{{- define "labelprop.selector" -}}
app.kubernetes.io/name: labelprop
app.kubernetes.io/instance: {{ .Values.name | quote }}
{{- end }}

{{- define "labelprop.labels" -}}
{{ include "labelprop.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "labelprop-%s" .Chart.Version | replace "+" "_" | trunc 63 | trimAll "-_." }}
{{- end }}

{{- define "labelprop.podLabels" -}}
{{- $theirs := .Values.podLabels | default dict }}
{{- range $key, $value := include "labelprop.selector" . | fromYaml }}
  {{- if and (hasKey $theirs $key) (ne (get $theirs $key) $value) }}
    {{- fail (printf "podLabels cannot change %s, since the chart's selectors use it" $key) }}
  {{- end }}
{{- end }}
{{- mergeOverwrite (include "labelprop.labels" . | fromYaml) $theirs | toYaml }}
{{- end }}

{{- define "labelprop.clusterMetadata" -}}
name: {{ .Values.name | quote }}
labels:
  {{- include "labelprop.labels" . | nindent 2 }}
{{- end }}

{{- define "labelprop.metadata" -}}
namespace: {{ include "labelprop.namespace" . | quote }}
{{ include "labelprop.clusterMetadata" . }}
{{- end }}
