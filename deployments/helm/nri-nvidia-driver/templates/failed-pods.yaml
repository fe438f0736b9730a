{{- /* A shutdown leaves failed pods, which keep the DaemonSet from being ready, so the next one deletes them. The policy allows it no other. */}}
{{- if and (include "nri-nvidia-driver.writesNodes" .) (not .Values.cleanup.nodes) }}
{{- $policy := printf "%s.%s.pods" (include "nri-nvidia-driver.name" .) .Release.Namespace }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "nri-nvidia-driver.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [deletecollection]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "nri-nvidia-driver.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "nri-nvidia-driver.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "nri-nvidia-driver.account" . }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $policy }}
  labels:
    {{- include "nri-nvidia-driver.selector" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
  matchConditions:
    - {{ include "nri-nvidia-driver.isOurRequest" . }}
    - {name: here, expression: request.namespace == '{{ .Release.Namespace }}'}
  validations:
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [oldObject.spec.?nodeName.orValue('')] &&
        oldObject.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == '{{ .Chart.Name }}' && oldObject.status.phase == 'Failed'
      message: nri-nvidia-driver may delete only its own failed pods on the Node on which it runs
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $policy }}
  labels:
    {{- include "nri-nvidia-driver.selector" . | nindent 4 }}
spec:
  policyName: {{ quote $policy }}
  validationActions: [Deny]
{{- end }}
