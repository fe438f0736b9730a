{{- /* The plugin's pods lose their rights before they are told to stop, so they cannot take back what they wrote. */}}
{{- $when := list }}
{{- if .Values.cleanup.nodes }}
{{- else if include "nri-nvidia-driver.writesNodes" . }}
{{- $when = list "post-delete" }}
{{- else }}
{{- if contains "NRI_NVIDIA_DRIVER_INSTALLATION" (lookup "apps/v1" "DaemonSet" .Release.Namespace (include "nri-nvidia-driver.name" .) | toJson) }}
{{- $when = list "post-upgrade" }}
{{- end }}
{{- /* A rollback runs the hooks of the revision that it goes back to. */}}
{{- if and (include "nri-nvidia-driver.usesAPI" .) (eq (toString (.Values.nodeStatus | default dict).enabled) "false") }}
{{- $when = append $when "post-rollback" }}
{{- end }}
{{- end }}
{{- if $when }}
{{- $name := printf "%s-cleanup-nodes" (include "nri-nvidia-driver.name" . | trunc 49 | trimSuffix "-") }}
{{- $role := printf "%s:%s" .Release.Namespace $name }}
{{- $hook := dict "helm.sh/hook" (join "," $when) "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}, annotations: {{ toJson $hook }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ quote $role }}, annotations: {{ toJson $hook }}}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ quote $role }}, annotations: {{ toJson $hook }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  # Helm would wait twice as long for an image that cannot be pulled.
  activeDeadlineSeconds: 150
  backoffLimit: 2
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/name" "nri-nvidia-driver-cleanup-nodes") .Values.podLabels | toJson }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: {{ include "nri-nvidia-driver.anyLiveNode" . }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: cleanup
          {{- include "nri-nvidia-driver.image" . | nindent 10 }}
          args: [cleanup-nodes, "--installation={{ .Release.Namespace }}/{{ .Release.Name }}"]
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{ include "nri-nvidia-driver.unprivileged" . }}
{{- end }}
