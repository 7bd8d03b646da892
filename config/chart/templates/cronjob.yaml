{{- if eq .Values.mode "cronjob" -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "labelprop.metadata" . | nindent 2 }}
spec:
  schedule: {{ .Values.cronjob.schedule | quote }}
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 120
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      activeDeadlineSeconds: 300
      # The next tick is the retry, and every attempt spends Hetzner requests.
      backoffLimit: 1
      template:
        {{- include "labelprop.pod" . | nindent 8 }}
{{- end }}
