# Rendered from the chart by `make manifests`. Set the image before you apply it.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  namespace: "kube-system"
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: labelprop
      app.kubernetes.io/instance: "labelprop"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: "kube-system"
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
---
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: "kube-system"
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
data:
  labelprop.yaml: |
    {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # Reading is for the last-target rule. Patching is needed under loadBalancers.enabled alone.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "labelprop"
subjects:
  - kind: ServiceAccount
    name: "labelprop"
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: "kube-system"
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
rules:
  # RBAC cannot narrow "create" by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [labelprop]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: "kube-system"
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "labelprop"
subjects:
  - kind: ServiceAccount
    name: "labelprop"
    namespace: "kube-system"
---
apiVersion: v1
kind: Service
metadata:
  namespace: "kube-system"
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: "kube-system"
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
spec:
  replicas: 2
  revisionHistoryLimit: 3
  # No surge: with one replica on each Node, an extra pod may have nowhere to go.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: labelprop
      app.kubernetes.io/instance: "labelprop"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: labelprop
        app.kubernetes.io/instance: "labelprop"
      annotations:
        checksum/config: "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"
    spec:
      serviceAccountName: "labelprop"
      restartPolicy: Always
      terminationGracePeriodSeconds: 10
      enableServiceLinks: false
      # Cluster DNS may be waiting behind the gate that this pod lifts.
      dnsPolicy: Default
      hostNetwork: false
      priorityClassName: "system-cluster-critical"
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
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: labelprop
                  app.kubernetes.io/instance: "labelprop"
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: labelprop
          image: "labelprop:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --leader-elect
            - --listen=:8080
            - --log-format=json
          env:
            - {name: LABELPROP_CONFIG, value: /etc/labelprop/config/labelprop.yaml}
            - {name: HCLOUD_TOKEN_FILE, value: /etc/labelprop/hcloud/token}
          ports:
            - {name: metrics, containerPort: 8080}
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
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 80Mi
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
            name: "labelprop"
        - name: token
          secret:
            secretName: "hcloud"
            defaultMode: 288 # 0440
            items:
              - {key: "token", path: token}
---
# RBAC's "patch" covers a whole object. This narrows it to the fields that labelprop writes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes, services]
  matchConditions:
    - name: labelprop
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:labelprop'
  variables:
    - name: node
      expression: request.resource.resource == 'nodes'
    # Each part before and after, with the keys of it that may differ. Fields that Kubernetes adds later are covered.
    - name: parts
      expression: >-
        [
          [dyn(oldObject.spec), dyn(object.spec), dyn(variables.node ? ['taints'] : [])],
          [dyn(oldObject.metadata), dyn(object.metadata),
            dyn(['annotations', 'managedFields', 'resourceVersion'] + (variables.node ? ['labels'] : []))],
          [dyn(oldObject.metadata.?annotations.orValue({})), dyn(object.metadata.?annotations.orValue({})),
            dyn([variables.node ? 'labelprop/owned' : 'labelprop/targets'])]
        ]
  validations:
    - expression: >-
        variables.parts.all(p,
          p[0].all(k, k in p[2] || k in p[1]) &&
          p[1].all(k, k in p[2] || (k in p[0] && p[0][k] == p[1][k])))
      reason: Forbidden
      message: labelprop may change only a Node's labels, taints and labelprop/owned, and a Service's labelprop/targets
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
spec:
  policyName: "labelprop"
  validationActions: [Deny]
