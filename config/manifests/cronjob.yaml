# Rendered from the chart by `make manifests`. Set the image before you apply it.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: "kube-system"
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
    app.kubernetes.io/version: "0.5.0"
---
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: "kube-system"
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
    app.kubernetes.io/version: "0.5.0"
data:
  labelprop.yaml: ""
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
    app.kubernetes.io/version: "0.5.0"
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  # Reading is for the last-target rule. Patching asks HCCM for an update, unless loadBalancers.enabled is false.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # Left out under policy.workloads: ignore. Listing pods also shows their plain environment variables.
  - apiGroups: [""]
    resources: [pods, persistentvolumes, persistentvolumeclaims, namespaces]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, statefulsets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [list]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [list]
  # Other programs that select Nodes. A rule for a program that is not installed does nothing.
  - apiGroups: [cilium.io]
    resources: [ciliumbgpclusterconfigs, ciliumbgppeeringpolicies, ciliuml2announcementpolicies, ciliumegressgatewaypolicies, ciliumclusterwidenetworkpolicies]
    verbs: [list]
  - apiGroups: [metallb.io]
    resources: [l2advertisements, bgpadvertisements, bgppeers]
    verbs: [list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [resourceflavors]
    verbs: [list]
  - apiGroups: [actions.github.com]
    resources: [autoscalingrunnersets]
    verbs: [list]
  - apiGroups: [keda.sh]
    resources: [scaledjobs]
    verbs: [list]
  - apiGroups: [crd.projectcalico.org]
    resources: [ippools, bgppeers]
    verbs: [list]
  - apiGroups: [upgrade.cattle.io]
    resources: [plans]
    verbs: [list]
  - apiGroups: [piraeus.io]
    resources: [linstorsatelliteconfigurations]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
    app.kubernetes.io/version: "0.5.0"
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
    app.kubernetes.io/version: "0.5.0"
rules:
  # RBAC cannot narrow "create" by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # labelprop-state is the lock that every writer takes, and the brake's memory.
  # labelprop creates it, since a GitOps tool would keep resetting the chart's.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [labelprop-state]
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
    app.kubernetes.io/version: "0.5.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "labelprop"
subjects:
  - kind: ServiceAccount
    name: "labelprop"
    namespace: "kube-system"
---
apiVersion: batch/v1
kind: CronJob
metadata:
  namespace: "kube-system"
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
    app.kubernetes.io/version: "0.5.0"
spec:
  schedule: "* * * * *"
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
        metadata:
          labels:
            app.kubernetes.io/instance: labelprop
            app.kubernetes.io/name: labelprop
            app.kubernetes.io/version: 0.5.0
          annotations:
            checksum/config: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855
        spec:
          serviceAccountName: "labelprop"
          automountServiceAccountToken: true
          restartPolicy: Never
          terminationGracePeriodSeconds: 10
          enableServiceLinks: false
          # Cluster DNS may be waiting behind the gate that this pod lifts.
          dnsPolicy: Default
          hostNetwork: false
          priorityClassName: "system-cluster-critical"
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
          affinity:
            nodeAffinity:
              preferredDuringSchedulingIgnoredDuringExecution:
              - preference:
                  matchExpressions:
                  - key: node-role.kubernetes.io/control-plane
                    operator: Exists
                weight: 100
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            fsGroup: 65532
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: labelprop
              image: "labelprop:0.5.0"
              imagePullPolicy: IfNotPresent
              args:
                - sync
                - --log-format=json
              env:
                - {name: LABELPROP_CONFIG, value: /etc/labelprop/config/labelprop.yaml}
                - {name: LABELPROP_CONFIG_MAP, value: "labelprop"}
                - {name: HCLOUD_TOKEN_FILE, value: /etc/labelprop/hcloud/token}
                - {name: LABELPROP_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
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
# RBAC's "patch" covers a whole object, and its "create" any name. This narrows both to what labelprop writes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
    app.kubernetes.io/version: "0.5.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes, services]
      - apiGroups: [coordination.k8s.io]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [leases]
  matchConditions:
    # In any namespace: kustomize can move the account, but does not rewrite this expression.
    - name: labelprop
      expression: request.userInfo.username.startsWith('system:serviceaccount:') && request.userInfo.username.endsWith(':labelprop')
  variables:
    - name: node
      expression: request.resource.resource == 'nodes'
    - name: lease
      expression: request.resource.resource == 'leases'
    - name: nodeAnnotations
      expression: '["labelprop/owned","labelprop/changes"]'
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    # The annotations that labelprop/owned records, before and after, each as the text "KEY:annotation":
    - name: recorded
      expression: >-
        [variables.before, variables.after].map(a,
          variables.node ? a[?'labelprop/owned'].orValue('').findAll('"[^"]*:annotation":') : [])
    # It may remove what it had recorded, so that a revert works. That is why a new entry must be in the config.
    - name: refusedAnnotations
      expression: >-
        (variables.before.filter(k, !(k in variables.after) && !(('"' + k + ':annotation":') in variables.recorded[0])) +
          variables.recorded[1].filter(e, !(e in variables.recorded[0])).map(e, e.substring(1, size(e) - 13)) +
          variables.after.filter(k, !(k in variables.before) || variables.before[k] != variables.after[k]))
        .filter(k, !(k in (variables.node ? variables.nodeAnnotations : ['labelprop/targets'])))
    # Each part before and after, with the keys of it that may differ. Fields that Kubernetes adds later are covered.
    - name: parts
      expression: >-
        [
          [dyn(oldObject).spec, dyn(object).spec, dyn(variables.node ? ['taints'] : [])],
          [dyn(oldObject).metadata, dyn(object).metadata,
            dyn(['annotations', 'managedFields', 'resourceVersion'] + (variables.node ? ['labels'] : []))]
        ]
  validations:
    - expression: >-
        variables.lease || variables.parts.all(p,
          p[0].all(k, k in p[2] || k in p[1]) &&
          p[1].all(k, k in p[2] || (k in p[0] && p[0][k] == p[1][k])))
      reason: Forbidden
      message: labelprop may change only a Node's labels, taints and annotations, and a Service's labelprop/targets
    - expression: variables.lease || size(variables.refusedAnnotations) == 0
      reason: Forbidden
      messageExpression: >-
        'labelprop may not change the annotation ' + variables.refusedAnnotations[0] + (variables.node
        ? '. The installed config does not name it'
        : ' of a Service')
    - expression: "!variables.lease || object.metadata.name in ['labelprop', 'labelprop-state']"
      reason: Forbidden
      message: labelprop may create only the Leases labelprop and labelprop-state
---
# A kubelet that forged labelprop/owned could have labelprop remove an administrator's taint from its Node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: labelprop-kubelets
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
    app.kubernetes.io/version: "0.5.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [nodes, nodes/status]
  matchConditions:
    - name: kubelets
      expression: "'system:nodes' in request.userInfo.?groups.orValue([])"
  variables:
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: after
      expression: object.metadata.?annotations.orValue({})
  validations:
    - expression: >-
        variables.before.all(k, !k.startsWith('labelprop/') || k in variables.after) &&
        variables.after.all(k, !k.startsWith('labelprop/') || (k in variables.before && variables.before[k] == variables.after[k]))
      reason: Forbidden
      message: a kubelet may not set, change or remove an annotation under labelprop/
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "labelprop"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
    app.kubernetes.io/version: "0.5.0"
spec:
  policyName: "labelprop"
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "labelprop-kubelets"
  labels:
    app.kubernetes.io/name: labelprop
    app.kubernetes.io/instance: "labelprop"
    app.kubernetes.io/version: "0.5.0"
spec:
  policyName: "labelprop-kubelets"
  validationActions: [Deny]
