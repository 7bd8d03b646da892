{{/* The pod of either mode. */}}
{{- define "labelprop.pod" -}}
{{- $controller := eq .Values.mode "controller" -}}
metadata:
  labels:
    {{- include "labelprop.selector" . | nindent 4 }}
  annotations:
    checksum/config: {{ include "labelprop.config" . | sha256sum | quote }}
spec:
  serviceAccountName: {{ .Values.name | quote }}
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
    - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
    # For a while only, so that the pod leaves a dead Node.
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 120}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
    {{- with .Values.extraTolerations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          preference:
            matchExpressions:
              - {key: node-role.kubernetes.io/control-plane, operator: Exists}
    {{- if $controller }}
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              {{- include "labelprop.selector" . | nindent 14 }}
    {{- end }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: labelprop
      image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args:
        {{- if $controller }}
        - run
        - --leader-elect
        - --listen=:{{ .Values.controller.port }}
        {{- else }}
        - sync
        {{- end }}
        - --log-format={{ .Values.logFormat }}
      env:
        - {name: LABELPROP_CONFIG, value: /etc/labelprop/config/labelprop.yaml}
        - {name: HCLOUD_TOKEN_FILE, value: /etc/labelprop/hcloud/token}
        {{- with .Values.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- if $controller }}
      ports:
        - {name: metrics, containerPort: {{ .Values.controller.port }}}
      startupProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 2
        failureThreshold: 60
      livenessProbe:
        httpGet: {path: /healthz, port: metrics}
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {path: /readyz, port: metrics}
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
{{- end }}
