{{/* The plugin's settings, as a container's variables. */}}
{{- define "nri-nvidia-driver.settings" -}}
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
  "RUNTIME_CLASS_NAMESPACE" (join "," .Values.runtimeClassNamespaces)
  "LOAD_MODULES" (eq (toString .Values.loadModules) "false" | ternary "false" "")
  "SERVE_HANDLER" (join "," .Values.serveHandlers)
  "KUBERNETES_API" (include "nri-nvidia-driver.usesAPI" .)
  "USAGE_METRICS" (.Values.usageMetrics | default false | ternary "true" "")
  "RESTART_MISSED" (include "nri-nvidia-driver.restarts" .)
  "RESTART_MAX_AGE" (and (include "nri-nvidia-driver.restarts" .) .Values.restartMaxAge) }}
{{- if $value }}
- {name: NRI_NVIDIA_DRIVER_{{ $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}
- {name: NRI_NVIDIA_DRIVER_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
{{- if include "nri-nvidia-driver.writesNodes" . }}
{{- $given := .Values.nodeStatus | default dict }}
- {name: NRI_NVIDIA_DRIVER_INSTALLATION, value: "{{ .Release.Namespace }}/{{ .Release.Name }}"}
{{- if kindIs "bool" $given.labels }}
- {name: NRI_NVIDIA_DRIVER_NODE_LABELS, value: {{ quote $given.labels }}}
{{- end }}
{{- with $given.startupTaint }}
- {name: NRI_NVIDIA_DRIVER_STARTUP_TAINT, value: {{ quote . }}}
{{- end }}
- {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
- {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
- {name: POD_SELECTOR, value: "app.kubernetes.io/name={{ .Chart.Name }},app.kubernetes.io/instance={{ .Release.Name }}"}
{{- else if include "nri-nvidia-driver.usesAPI" . }}
- {name: NRI_NVIDIA_DRIVER_NODE_STATUS, value: "false"}
{{- end }}
{{- if include "nri-nvidia-driver.allots" . }}
{{- if and .Values.devicePlugin.replicaMemory (has (include "nri-nvidia-driver.rules" .Values.devicePlugin.replicas) (list "" "1")) }}
{{- fail "devicePlugin.replicaMemory limits the shares of a card, and none is shared. Set devicePlugin.replicas too." }}
{{- end }}
{{- range $name, $value := dict
  "DEVICE_PLUGIN" "true"
  "GPU_REPLICAS" (include "nri-nvidia-driver.rules" .Values.devicePlugin.replicas)
  "GPU_REPLICA_MEMORY" (include "nri-nvidia-driver.rules" .Values.devicePlugin.replicaMemory)
  "MIG_STRATEGY" .Values.devicePlugin.migStrategy
  "KUBELET_DIR" .Values.devicePlugin.kubeletDir }}
{{- if $value }}
- {name: NRI_NVIDIA_DRIVER_{{ $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}
{{- end }}
{{- if has (toString .Values.nvml) (list "on" "off" "true" "false") }}
- {name: NRI_NVIDIA_DRIVER_NVML, value: {{ quote .Values.nvml }}}
{{- end }}
{{- end }}
