{{- if and .Values.criticalPodsQuota (hasPrefix "system-" .Values.priorityClassName) (not .Values.cleanup.nodes) }}
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "nri-nvidia-driver.metadata" . | nindent 2 }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
