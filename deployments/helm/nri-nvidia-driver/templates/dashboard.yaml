{{- if and (.Values.dashboard | default dict).enabled (not .Values.cleanup.nodes) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "nri-nvidia-driver.metadata" . | nindent 2 }}
    {{- .Values.dashboard.labels | default (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  nri-nvidia-driver.json: {{ .Files.Get "dashboard.json" | quote }}
{{- end }}
