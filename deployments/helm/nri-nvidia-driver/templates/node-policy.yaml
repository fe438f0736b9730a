{{- /* RBAC can only grant all of every Node. This takes back all but our keys on the Node that the token was issued for. */}}
{{- if and (include "nri-nvidia-driver.writesNodes" .) (not .Values.cleanup.nodes) }}
{{- $name := printf "%s.%s" (include "nri-nvidia-driver.name" .) .Release.Namespace }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "nri-nvidia-driver.selector" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  matchConditions:
    - {{ include "nri-nvidia-driver.isOurRequest" . }}
  variables:
    {{- range $part := list "metadata" "spec" "status" }}
    {{- include "nri-nvidia-driver.changedKeys" (list $part (printf ".?%s" $part)) | nindent 4 }}
    {{- end }}
    {{- range $part := list "labels" "annotations" }}
    {{- include "nri-nvidia-driver.changedKeys" (list $part (printf ".metadata.?%s" $part)) | nindent 4 }}
    {{- end }}
    - {name: oldTaints, expression: "dyn(oldObject).?spec.?taints.orValue([])"}
    - {name: newTaints, expression: "dyn(object).?spec.?taints.orValue([])"}
    - {name: oldConditions, expression: "dyn(oldObject).?status.?conditions.orValue([]).filter(c, c.type != 'GPUReady')"}
    - {name: newConditions, expression: "dyn(object).?status.?conditions.orValue([]).filter(c, c.type != 'GPUReady')"}
  validations:
    - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      message: nri-nvidia-driver may write only the Node on which it runs
    - expression: >-
        variables.metadata.all(key, key in ['labels', 'annotations', 'managedFields', 'resourceVersion']) &&
        variables.annotations.all(key, key == 'nri-nvidia-driver/written') &&
        variables.labels.all(key, key.matches(r'^nvidia\.com/((gpu|mig-[^/]+)\.(product|count|memory|replicas|sharing-strategy)|gpu\.(present|family|compute\.(major|minor))|cuda\.(driver|runtime)(-version)?\.(full|major|minor|rev|revision)|mig\.(capable|strategy))$'))
      message: nri-nvidia-driver may write only its own labels and annotation
    - expression: >-
        variables.spec.all(key, key == 'taints') && (variables.newTaints == variables.oldTaints ||
        variables.newTaints == variables.oldTaints.filter(taint, taint.key != '{{ (.Values.nodeStatus | default dict).startupTaint }}'))
      message: nri-nvidia-driver may change a Node's spec only to lift the start-up taint
    - expression: >-
        variables.status.all(key, key == 'conditions') && size(variables.newConditions) == size(variables.oldConditions) &&
        variables.oldConditions.all(c, c in variables.newConditions)
      message: nri-nvidia-driver may write only the GPUReady condition of a Node's status
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "nri-nvidia-driver.selector" . | nindent 4 }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
{{- end }}
