{{- if not .Values.cleanup.nodes }}
{{- if include "nri-nvidia-driver.makesAccount" . }}
{{- /* Made even with kubernetesAPI=false, as the API server keeps an account's name in an existing DaemonSet. */}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "nri-nvidia-driver.account" . }}
  {{- include "nri-nvidia-driver.place" . | nindent 2 }}
  {{- with (.Values.serviceAccount | default dict).annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
{{- if include "nri-nvidia-driver.usesAPI" . }}
{{- $role := printf "%s:%s" .Release.Namespace (include "nri-nvidia-driver.name" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $role }}
  labels:
    {{- include "nri-nvidia-driver.selector" . | nindent 4 }}
rules:
  # patch raises the count of an Event that repeats.
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  # For doctor, to see what stalls the GPU Operator and which RuntimeClass is in the way.
  - {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [nvidia-driver-daemonset, nvidia-operator-validator], verbs: [get]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get]}
  {{- if include "nri-nvidia-driver.restarts" . }}
  # For the restart policy of a missed container's pod, and to see pods that are stopping.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  {{- end }}
  {{- if include "nri-nvidia-driver.writesNodes" . }}
  # The admission policy confines the writes to our own keys on our own Node.
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  # For doctor --cluster, to see whether the DRA driver offers a node's GPUs.
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $role }}
  labels:
    {{- include "nri-nvidia-driver.selector" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "nri-nvidia-driver.account" . }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- end }}
