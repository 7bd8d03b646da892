{{/* Finds a config's typos before it rolls out. These templates print nothing: they pass or fail. */}}
{{- define "labelprop.checkConfig" -}}
{{- $schema := .files.Get "config.schema.json" | fromJson }}
{{- include "labelprop.checkValue" (list "config" .settings $schema) }}
{{- if and (.settings.schedule).cron (.settings.schedule).interval }}
  {{- fail "config.schedule: give interval or cron, not both" }}
{{- end }}
{{- range $from, $to := .settings.copy }}
  {{- if ne (contains "*" $from) (contains "*" (toString $to)) }}
    {{- fail (printf "config.copy: %q needs one * on each side, or none" $from) }}
  {{- end }}
{{- end }}
{{- range $section := list "mappings" "copy" "facts" }}
  {{- range get $.settings $section | default dict }}
    {{- include "labelprop.checkNotReserved" (list (print "config." $section) (toString .)) }}
  {{- end }}
{{- end }}
{{- range $name, $group := .settings.groups }}
  {{- $place := print "config.groups." $name }}
  {{- if not (or ($group).selector ($group).names ($group).nodeSelector) }}
    {{- fail (printf "%s: give it a selector or names, to say which servers it is for" $place) }}
  {{- end }}
  {{- range keys ($group.labels | default dict) ($group.annotations | default dict) }}
    {{- include "labelprop.checkNotReserved" (list $place .) }}
  {{- end }}
  {{- /* Helm reads the keys `on` and `1.10` as true and 1.1, and the policy would then permit the wrong key. */}}
  {{- range keys ($group.annotations | default dict) }}
    {{- if and (regexMatch `^(true|false|[0-9][-+.e0-9]*)$` .) (not (regexMatch (printf `[\s{,]["']?%s["']?\s*:` (regexQuoteMeta .)) $.text)) }}
      {{- fail (printf "%s.annotations: Helm reads one of the keys as %s. Put that key in quotes." $place .) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
In a values file, Helm reads the keys `on`, `1.10` and `010` as true, 1.1 and 8 before any template runs.
What was typed is lost, so this refuses every key that is spelled as Helm prints a boolean or a number.
A config that comes as text is installed as it was typed, and needs no such check. It takes (place, mapping).
*/}}
{{- define "labelprop.checkKeys" -}}
{{- $place := first . }}
{{- range $key, $inner := last . }}
  {{- if regexMatch `^(true|false|\.nan|-?\.inf|-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?(e[-+][0-9]+)?)$` $key }}
    {{- $cause := "which may not be what you typed: without quotes, on becomes true and 1.10 becomes 1.1" }}
    {{- $fix := printf "Put the key in quotes. If you do mean %s, give the config as text: --set-file config=labelprop.yaml" $key }}
    {{- fail (printf "%s: Helm read a key as %s, %s. %s" $place $key $cause $fix) }}
  {{- end }}
  {{- if kindIs "map" $inner }}{{ include "labelprop.checkKeys" (list (print $place "." $key) $inner) }}{{ end }}
{{- end }}
{{- end }}

{{- define "labelprop.checkNotReserved" -}}
{{- if hasPrefix "labelprop/" (last .) }}
  {{- fail (printf "%s: %q is reserved, like every key under labelprop/" (first .) (last .)) }}
{{- end }}
{{- end }}

{{/*
Helm checks a mapping against values.schema.json, but not text, so this walks the same schema.
It takes (place, value, schema). Like labelprop, it reads any scalar as text, and null as "not set".
*/}}
{{- define "labelprop.checkValue" -}}
{{- $place := index . 0 }}{{ $value := index . 1 }}{{ $schema := index . 2 }}
{{- $type := toString $schema.type }}
{{- if kindIs "invalid" $value }}
{{- else if contains "object" $type }}
  {{- if not (kindIs "map" $value) }}{{ fail (printf "%s must be a mapping, one `key: value` a line" $place) }}{{ end }}
  {{- range $schema.required }}
    {{- if not (get $value .) }}{{ fail (printf "%s needs %q" $place .) }}{{ end }}
  {{- end }}
  {{- $known := $schema.properties | default dict }}
  {{- range $key, $inner := $value }}
    {{- $innerSchema := get $known $key | default $schema.additionalProperties }}
    {{- if not $innerSchema }}
      {{- fail (printf "%s has no setting %q. The settings here are %s." $place $key (keys $known | sortAlpha | join ", ")) }}
    {{- end }}
    {{- with $schema.propertyNames }}{{ include "labelprop.checkValue" (list $place $key .) }}{{ end }}
    {{- include "labelprop.checkValue" (list (print $place "." $key) $inner $innerSchema) }}
  {{- end }}
{{- else if contains "array" $type }}
  {{- if not (kindIs "slice" $value) }}{{ fail (printf "%s must be a list, as in [a, b]" $place) }}{{ end }}
  {{- range $value }}{{ include "labelprop.checkValue" (list $place . $schema.items) }}{{ end }}
{{- else if or (kindIs "map" $value) (kindIs "slice" $value) }}
  {{- fail (printf "%s must be one piece of text. Check the indentation, or put it in quotes." $place) }}
{{- else }}
  {{- $text := kindIs "string" $value | ternary $value (toJson $value) }}
  {{- if and (eq $type "boolean") (not (regexMatch "(?i)^(true|yes|on|t|y|1|false|no|off|f|n|0)$" $text)) }}
    {{- fail (printf "%s: %q is not true or false" $place $text) }}
  {{- else if and $schema.enum (not (has $text $schema.enum)) }}
    {{- fail (printf "%s: %q is not %s" $place $text (join " or " $schema.enum)) }}
  {{- /* Helm has lost how a number was typed: the commit hash 1234e56 is now 1.234e+59. */}}
  {{- else if and $schema.pattern (not (regexMatch $schema.pattern (kindIs "string" $value | ternary $text (replace "e+" "e" $text)))) }}
    {{- fail (printf "%s: %q is not %s" $place $text $schema.description) }}
  {{- end }}
{{- end }}
{{- end }}
