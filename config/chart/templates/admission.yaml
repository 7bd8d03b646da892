{{- if .Values.admissionPolicy.enabled -}}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- fail (printf "the admission policies need Kubernetes 1.30, and this is %s. Set admissionPolicy.enabled to false, or give `helm template` your --kube-version." .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- $account := include "labelprop.serviceAccount" . }}
{{- if eq $account "default" }}
{{- fail "serviceAccount.name cannot be \"default\": the admission policy would confine that account in every namespace" }}
{{- end -}}
# RBAC's "patch" covers a whole object, and its "create" any name. This narrows both to what labelprop writes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "labelprop.clusterMetadata" . | nindent 2 }}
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
      expression: request.userInfo.username.startsWith('system:serviceaccount:') && request.userInfo.username.endsWith(':{{ $account }}')
  variables:
    - name: node
      expression: request.resource.resource == 'nodes'
    - name: lease
      expression: request.resource.resource == 'leases'
    - name: nodeAnnotations
      expression: {{ include "labelprop.nodeAnnotations" . | toYaml }}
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
  name: {{ .Values.name }}-kubelets
  labels:
    {{- include "labelprop.labels" . | nindent 4 }}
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
{{- range list .Values.name (print .Values.name "-kubelets") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote . }}
  labels:
    {{- include "labelprop.labels" $ | nindent 4 }}
spec:
  policyName: {{ quote . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
