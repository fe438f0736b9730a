{{- range .Values.cleanup.nodes }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: nri-nvidia-driver-cleanup-{{ sha256sum . | trunc 12 }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {app.kubernetes.io/name: nri-nvidia-driver-cleanup}
spec:
  ttlSecondsAfterFinished: 600
  template:
    spec:
      nodeName: {{ quote . }}
      # It fails while the plugin's pod is still ending.
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      {{- include "nri-nvidia-driver.pod" $ | nindent 6 }}
      containers:
        {{- include "nri-nvidia-driver.container" $ | nindent 8 }}
          args: [cleanup]
{{- end }}
