{{/* The config file's text. */}}
{{- define "labelprop.config" -}}
{{- if kindIs "string" .Values.config }}{{ .Values.config }}{{ else }}{{ toYaml (.Values.config | default dict) }}{{ end }}
{{- end }}

{{/* Not empty when the config follows load balancers, which takes one more right. */}}
{{- define "labelprop.follows" -}}
{{- $config := include "labelprop.config" . | fromYaml }}
{{- if $config.Error }}{{ fail (printf "config is not a YAML mapping: %s" $config.Error) }}{{ end }}
{{- if and ($config.schedule).cron ($config.schedule).interval }}{{ fail "config.schedule: give interval or cron, not both" }}{{ end }}
{{- if ($config.loadBalancers).enabled | toString | regexMatch "(?i)^(true|yes|on|t|y|1)$" }}yes{{ end }}
{{- end }}
