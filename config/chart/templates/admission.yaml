{{- if .Values.admissionPolicy.enabled -}}
# RBAC's "patch" covers a whole object. This narrows it to the fields that labelprop writes.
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
  matchConditions:
    - name: labelprop
      expression: request.userInfo.username == 'system:serviceaccount:{{ include "labelprop.namespace" . }}:{{ .Values.name }}'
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
  {{- include "labelprop.clusterMetadata" . | nindent 2 }}
spec:
  policyName: {{ .Values.name | quote }}
  validationActions: [Deny]
{{- end }}
