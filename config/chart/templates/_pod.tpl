{{/* The pod of either mode. */}}
{{- define "labelprop.pod" -}}
{{- $controller := eq .Values.mode "controller" }}
{{- $host := include "labelprop.host" . -}}
metadata:
  labels:
    {{- include "labelprop.podLabels" . | nindent 4 }}
  annotations:
    {{- $checksum := dict "checksum/config" (include "labelprop.config" . | sha256sum) }}
    {{- merge $checksum (.Values.podAnnotations | default dict) | toYaml | nindent 4 }}
spec:
  serviceAccountName: {{ include "labelprop.serviceAccount" . | quote }}
  automountServiceAccountToken: true
  restartPolicy: {{ $controller | ternary "Always" "Never" }}
  terminationGracePeriodSeconds: 10
  enableServiceLinks: false
  # Cluster DNS may be waiting behind the gate that this pod lifts.
  dnsPolicy: Default
  hostNetwork: {{ .Values.hostNetwork }}
  {{- with .Values.priorityClassName }}
  priorityClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.imagePullSecrets }}
  imagePullSecrets:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with .Values.nodeSelector }}
  nodeSelector:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  tolerations:
    - {key: labelprop/uninitialized, operator: Exists}
    - {key: startup-taint.cluster-autoscaler.kubernetes.io/labelprop, operator: Exists}
    - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
    # For a while only, so that the pod leaves a dead Node.
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 120}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
    {{- /* A taint of ours must not keep out the pod that could take it off again. */}}
    {{- range include "labelprop.taintKeys" . | fromJsonArray }}
    {{- /* Kubernetes' own are left out, or the pod would stay on a dead Node for ever. */}}
    {{- if not (has . (list "node.kubernetes.io/not-ready" "node.kubernetes.io/unreachable")) }}
    - {key: {{ quote . }}, operator: Exists}
    {{- end }}
    {{- end }}
    {{- with concat (.Values.tolerations | default list) (.Values.extraTolerations | default list) }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  affinity:
    {{- $affinity := include "labelprop.affinity" . | fromYaml }}
    {{- range $kind, $rules := .Values.affinity }}{{ $_ := set $affinity $kind $rules }}{{ end }}
    {{- toYaml $affinity | nindent 4 }}
  {{- if and $controller (gt (int .Values.controller.replicas) 1) (not (hasKey (.Values.affinity | default dict) "podAntiAffinity")) }}
  # The scheduler scores anti-affinity no higher than the preference for the control plane. This breaks the tie.
  topologySpreadConstraints:
    - maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      {{- include "labelprop.replicasByNode" . | nindent 6 }}
  {{- end }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: labelprop
      image: {{ include "labelprop.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args:
        {{- if $controller }}
        - run
        - --leader-elect
        - --listen={{ $host }}:{{ include "labelprop.port" . }}
        {{- else }}
        - sync
        {{- end }}
        - --log-format={{ .Values.logFormat }}
        {{- with .Values.extraArgs }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      env:
        - {name: LABELPROP_CONFIG, value: /etc/labelprop/config/labelprop.yaml}
        - {name: LABELPROP_CONFIG_MAP, value: {{ .Values.name | quote }}}
        - {name: HCLOUD_TOKEN_FILE, value: /etc/labelprop/hcloud/token}
        - {name: LABELPROP_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        {{- if and $controller (eq $host "$(POD_IP)") }}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        {{- end }}
        {{- with .Values.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- if $controller }}
      ports:
        - {name: metrics, containerPort: {{ include "labelprop.port" . }}}
      {{- $target := eq $host "127.0.0.1" | ternary "host: 127.0.0.1, port: metrics" "port: metrics" }}
      startupProbe:
        httpGet: {path: /healthz, {{ $target }}}
        periodSeconds: 2
        failureThreshold: 60
      livenessProbe:
        httpGet: {path: /healthz, {{ $target }}}
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {path: /readyz, {{ $target }}}
        timeoutSeconds: 5
      {{- end }}
      resources:
        {{- toYaml .Values.resources | nindent 8 }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: config, mountPath: /etc/labelprop/config, readOnly: true}
        - {name: token, mountPath: /etc/labelprop/hcloud, readOnly: true}
        {{- with .Values.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: config
      configMap:
        name: {{ .Values.name | quote }}
    - name: token
      secret:
        secretName: {{ .Values.token.secret | quote }}
        defaultMode: 288 # 0440
        items:
          - {key: {{ .Values.token.key | quote }}, path: token}
    {{- with .Values.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{- define "labelprop.image" -}}
{{- with .Values.image }}
  {{- .repository }}
  {{- if or .tag (not .digest) }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
  {{- with .digest }}@{{ . }}{{ end }}
{{- end }}
{{- end }}

{{- define "labelprop.affinity" -}}
nodeAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      preference:
        matchExpressions:
          - {key: node-role.kubernetes.io/control-plane, operator: Exists}
{{- /* A lone replica's successor must be able to start beside it. */}}
{{- if and (eq .Values.mode "controller") (ne (int .Values.controller.replicas) 1) }}
podAntiAffinity:
  {{- /* Under hostNetwork two replicas need the same port. Otherwise they may share a cluster's only Node. */}}
  {{- if .Values.hostNetwork }}
  requiredDuringSchedulingIgnoredDuringExecution:
    - {{- include "labelprop.replicasByNode" . | nindent 6 }}
  {{- else }}
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        {{- include "labelprop.replicasByNode" . | nindent 8 }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "labelprop.replicasByNode" -}}
topologyKey: kubernetes.io/hostname
labelSelector:
  matchLabels:
    {{- include "labelprop.selector" . | nindent 4 }}
{{- end }}
