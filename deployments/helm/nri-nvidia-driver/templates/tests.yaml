{{- /* "helm test" runs these in turn. They stay until its next run, as their logs are the result. */}}
{{- define "nri-nvidia-driver.test" -}}
{{- $root := first . -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "nri-nvidia-driver.name" $root | trunc 48 | trimSuffix "-" }}-test-{{ index . 1 }}-{{ last . }}
  namespace: {{ quote $root.Release.Namespace }}
  labels: {{ merge (dict "app.kubernetes.io/name" "nri-nvidia-driver-test") $root.Values.podLabels | toJson }}
  annotations: {{ merge (dict "helm.sh/hook" "test" "helm.sh/hook-weight" (index . 1)) $root.Values.podAnnotations | toJson }}
spec:
  restartPolicy: Never
{{- end }}

{{- define "nri-nvidia-driver.unprivilegedTest" -}}
enableServiceLinks: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
containers:
  - name: test
    {{- include "nri-nvidia-driver.image" . | nindent 4 }}
    securityContext: {{ include "nri-nvidia-driver.unprivileged" . }}
{{- end }}

{{- if not .Values.cleanup.nodes }}
{{- if include "nri-nvidia-driver.writesNodes" . }}
---
{{ include "nri-nvidia-driver.test" (list . "1" "cluster") }}
  serviceAccountName: {{ include "nri-nvidia-driver.account" . }}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: {{ include "nri-nvidia-driver.anyLiveNode" . }}
  {{- include "nri-nvidia-driver.unprivilegedTest" . | nindent 2 }}
      args: [doctor, --cluster]
      resources: {{ toJson .Values.resources }}
      env:
        {{- include "nri-nvidia-driver.settings" . | trim | nindent 8 }}
{{- end }}

{{- with dig "resource" "nvidia.com/gpu" (.Values.test | default dict) }}
{{- $withGPU := deepCopy $ }}
{{- $_ := set $withGPU.Values "resources" (merge (dict "limits" (dict . 1)) ($withGPU.Values.resources | default dict)) }}
---
{{ include "nri-nvidia-driver.test" (list $ "2" "gpu") }}
  automountServiceAccountToken: false
  tolerations: {{ toJson $.Values.tolerations }}
  {{- include "nri-nvidia-driver.nodes" $ | nindent 2 }}
  {{- include "nri-nvidia-driver.unprivilegedTest" $ | nindent 2 }}
      command: [nvidia-smi, -L]
      resources: {{ toJson $withGPU.Values.resources }}
---
{{- /* Its request is what brings it to a GPU node. */}}
{{ include "nri-nvidia-driver.test" (list $ "3" "node") }}
  serviceAccountName: {{ include "nri-nvidia-driver.account" $ }}
  automountServiceAccountToken: {{ include "nri-nvidia-driver.usesAPI" $ | default "false" }}
  {{- include "nri-nvidia-driver.nodes" $ | nindent 2 }}
  {{- include "nri-nvidia-driver.pod" $ | nindent 2 }}
  containers:
    {{- include "nri-nvidia-driver.container" $withGPU | nindent 4 }}
      args: [doctor]
{{- end }}
{{- end }}
