{{- define "nri-nvidia-driver.name" -}}
{{ contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "nri-nvidia-driver.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nri-nvidia-driver.metadata" -}}
name: {{ include "nri-nvidia-driver.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "nri-nvidia-driver.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* These two are empty for no. A key that is missing, as after --reuse-values, has its default. */}}
{{- define "nri-nvidia-driver.usesAPI" -}}
{{ if ne (toString .Values.kubernetesAPI) "false" }}true{{ end }}
{{- end }}

{{- define "nri-nvidia-driver.restarts" -}}
{{ if ne (toString .Values.restartMissed) "false" }}{{ include "nri-nvidia-driver.usesAPI" . }}{{ end }}
{{- end }}

{{/* What the DaemonSet and the cleanup Jobs share. It ends inside the container. */}}
{{- define "nri-nvidia-driver.pod" -}}
enableServiceLinks: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
tolerations: {{ toJson .Values.tolerations }}
volumes:
  # Only paths that every host has, immutable or not.
  - name: root
    hostPath: {path: /, type: Directory}
  - name: run
    hostPath: {path: /run, type: Directory}
  - name: dev
    hostPath: {path: /dev, type: Directory}
containers:
  - name: plugin
    image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
    imagePullPolicy: {{ .Values.image.pullPolicy }}
    securityContext:
      # Bidirectional propagation requires it.
      privileged: true
      readOnlyRootFilesystem: true
    resources: {{ toJson .Values.resources }}
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
      - {name: root, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
      # Holds the published driver, the CDI specs and the NRI socket's directory,
      # so a socket that containerd makes anew is seen too.
      - {name: run, mountPath: /host/run, mountPropagation: Bidirectional}
      - {name: dev, mountPath: /host/dev, mountPropagation: HostToContainer}
    # Variables rather than flags, so that doctor under kubectl exec has the same settings.
    env:
      {{- range $name, $value := dict
        "HOST_ROOT" "/host"
        "DRIVER_ROOT" (join "," .Values.driverRoots)
        "ALLOW_UNTRUSTED_DRIVER" (toString .Values.allowUntrustedDriver)
        "TRUSTED_NAMESPACE" (join "," .Values.trustedNamespaces)
        "ALLOW_DEVICE_CLASS" (join "," .Values.allowDeviceClasses)
        "NRI_SOCKET" .Values.nriSocket
        "STATE_DIR" .Values.stateDir
        "CDI_DIR" .Values.cdiDir
        "NVML_TIMEOUT" .Values.nvmlTimeout
        "RELEASE_AFTER" .Values.releaseAfter
        "LISTEN" (printf ":%d" (int .Values.port))
        "LOG_LEVEL" .Values.logLevel
        "LOG_FORMAT" .Values.logFormat }}
      - {name: NRI_NVIDIA_DRIVER_{{ $name }}, value: {{ quote $value }}}
      {{- end }}
      {{- range $name, $value := dict
        "CRI_SOCKET" .Values.criSocket
        "SHARED_GPU_NAMESPACE" (join "," .Values.sharedGPUNamespaces)
        "SERVE_HANDLER" (join "," .Values.serveHandlers)
        "KUBERNETES_API" (include "nri-nvidia-driver.usesAPI" .)
        "RESTART_MISSED" (include "nri-nvidia-driver.restarts" .)
        "RESTART_MAX_AGE" (and (include "nri-nvidia-driver.restarts" .) .Values.restartMaxAge) }}
      {{- if $value }}
      - {name: NRI_NVIDIA_DRIVER_{{ $name }}, value: {{ quote $value }}}
      {{- end }}
      {{- end }}
      {{- if has (toString .Values.nvml) (list "on" "off" "true" "false") }}
      - {name: NRI_NVIDIA_DRIVER_NVML, value: {{ quote .Values.nvml }}}
      {{- end }}
{{- end }}
