{{- if not .Values.cleanup.nodes }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "nri-nvidia-driver.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nri-nvidia-driver.selector" . | nindent 6 }}
  updateStrategy:
    {{- include "nri-nvidia-driver.updateStrategy" . | nindent 4 }}
  template:
    metadata:
      labels:
        {{- merge (include "nri-nvidia-driver.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      priorityClassName: {{ .Values.priorityClassName | quote }}
      {{- include "nri-nvidia-driver.nodes" . | nindent 6 }}
      {{- if .Values.usageMetrics }}
      {{- if has (toString .Values.nvml) (list "off" "false") }}
      {{- fail "usageMetrics asks NVML, which nvml=off forbids. Drop one or the other." }}
      {{- end }}
      # The driver lists only the processes that its caller can see.
      hostPID: true
      {{- end }}
      terminationGracePeriodSeconds: 10
      serviceAccountName: {{ include "nri-nvidia-driver.account" . }}
      automountServiceAccountToken: {{ include "nri-nvidia-driver.usesAPI" . | default "false" }}
      {{- include "nri-nvidia-driver.pod" . | nindent 6 }}
      containers:
        {{- include "nri-nvidia-driver.container" . | nindent 8 }}
          args: [run, --nri-keep-connected]
          ports:
            - {name: http, containerPort: {{ .Values.port }}}
          readinessProbe:
            # Only for this kind does the kubelet's Event have our reason.
            grpc: {port: {{ .Values.port }}}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
{{- end }}
