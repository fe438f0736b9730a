{{- /* It has pods only on labelled nodes. Unlike a Job for each, it needs no change of values, which would restart every plugin. */}}
{{- if not .Values.cleanup.nodes }}
{{- $labels := dict "app.kubernetes.io/name" "nri-nvidia-driver-cleanup" "app.kubernetes.io/instance" .Release.Name }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "nri-nvidia-driver.name" . | trunc 55 | trimSuffix "-" }}-cleanup
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ merge (dict) $labels .Values.podLabels | toJson }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      nodeSelector: {nri-nvidia-driver/chart: cleanup}
      automountServiceAccountToken: false
      {{- include "nri-nvidia-driver.pod" . | nindent 6 }}
      # It fails, and is run again, while the plugin's pod is still ending.
      initContainers:
        {{- include "nri-nvidia-driver.container" . | nindent 8 }}
          args: [cleanup]
      containers:
        - name: done
          {{- include "nri-nvidia-driver.image" . | nindent 10 }}
          args: [idle]
          resources: {{ toJson .Values.resources }}
          securityContext: {{ include "nri-nvidia-driver.unprivileged" . }}
{{- end }}
