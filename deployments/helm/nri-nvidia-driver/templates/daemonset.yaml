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
    type: RollingUpdate
    rollingUpdate: {maxSurge: {{ .Values.maxSurge }}, maxUnavailable: 0}
  template:
    metadata:
      labels:
        {{- merge (include "nri-nvidia-driver.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      terminationGracePeriodSeconds: 10
      serviceAccountName: {{ include "nri-nvidia-driver.name" . }}
      automountServiceAccountToken: {{ include "nri-nvidia-driver.usesAPI" . | default "false" }}
      {{- include "nri-nvidia-driver.pod" . | nindent 6 }}
          args: [run, --nri-keep-connected]
          ports:
            - {name: http, containerPort: {{ .Values.port }}}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
{{- end }}
