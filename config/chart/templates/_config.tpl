{{/* The config file's text. It is empty when none is given, since `{}` would remove what an earlier config made. */}}
{{- define "labelprop.config" -}}
{{- if kindIs "string" .Values.config }}{{ .Values.config }}{{ else if .Values.config }}{{ toYaml .Values.config }}{{ end }}
{{- end }}

{{/* The config's settings as JSON, whether it came as a mapping or as text. It fails on a bad config. */}}
{{- define "labelprop.settings" -}}
{{- $text := include "labelprop.config" . | replace "\ufeff" "" }}
{{- if contains "\x00" $text }}{{ fail "config is not UTF-8 text. Save the file as UTF-8." }}{{ end }}
{{- $settings := dict }}
{{- /* fromYaml reads the first document alone, even when that one is empty. */}}
{{- range regexSplit `(?m)^(---\s|%YAML.*)` $text -1 }}
  {{- $document := fromYaml . | default dict }}
  {{- with $document.Error }}{{ fail (printf "config is not a YAML mapping: %s" .) }}{{ end }}
  {{- if and $settings $document }}{{ fail "config must be one YAML document. Remove the --- in it." }}{{ end }}
  {{- $settings = $document | default $settings }}
{{- end }}
{{- if kindIs "map" .Values.config }}{{ include "labelprop.checkKeys" (list "config" .Values.config) }}{{ end }}
{{- include "labelprop.checkConfig" (dict "settings" $settings "text" $text "files" .Files) }}
{{- toJson $settings }}
{{- end }}

{{/* Not empty unless the config turns off following load balancers, which takes one more right. */}}
{{- define "labelprop.follows" -}}
{{- $settings := include "labelprop.settings" . | fromJson }}
{{- if not (($settings.loadBalancers).enabled | toString | regexMatch "(?i)^(false|no|off|f|n|0)$") }}yes{{ end }}
{{- end }}

{{/* Not empty unless the config says that no pod is to be read. */}}
{{- define "labelprop.readsPods" -}}
{{- $settings := include "labelprop.settings" . | fromJson }}
{{- if ne (toString ($settings.policy).workloads) "ignore" }}yes{{ end }}
{{- end }}

{{/* The keys of the groups' taints, as a JSON list. */}}
{{- define "labelprop.taintKeys" -}}
{{- $keys := list }}
{{- range (include "labelprop.settings" . | fromJson).groups }}
  {{- range .taints }}{{ $keys = append $keys (regexFind "^[^=:]+" (toString .)) }}{{ end }}
{{- end }}
{{- uniq $keys | sortAlpha | toJson }}
{{- end }}

{{/* The Node annotations that labelprop may write. A JSON list of strings is also a CEL list of the same strings. */}}
{{- define "labelprop.nodeAnnotations" -}}
{{- $keys := list }}
{{- range (include "labelprop.settings" . | fromJson).groups }}
  {{- $keys = concat $keys (keys (.annotations | default dict)) }}
{{- end }}
{{- concat (list "labelprop/owned" "labelprop/changes") (uniq $keys | sortAlpha) | toJson }}
{{- end }}
