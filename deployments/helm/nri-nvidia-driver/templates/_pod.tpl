{{/* What the plugin's pod and those for cleanup and the test share. */}}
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
  {{- if include "nri-nvidia-driver.allots" . }}
  # Every kubelet has it here, whatever its --root-dir.
  - name: device-plugins
    hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
  {{- end }}
{{- end }}

{{/* The container that they share, as the start of a list's item. */}}
{{- define "nri-nvidia-driver.container" -}}
- name: plugin
  {{- include "nri-nvidia-driver.image" . | nindent 2 }}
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
    {{- if include "nri-nvidia-driver.allots" . }}
    - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
    {{- end }}
  # Variables rather than flags, so that doctor under kubectl exec has the same settings.
  env:
    {{- include "nri-nvidia-driver.settings" . | trim | nindent 4 }}
{{- end }}

{{- define "nri-nvidia-driver.unprivileged" -}}
{runAsUser: 65534, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{/* Tolerations. The last two match no taint: they keep Kubernetes from adding its own, with which a pod could go to a node that is down. */}}
{{- define "nri-nvidia-driver.anyLiveNode" -}}
[{operator: Exists, effect: NoSchedule}, {operator: Exists, key: CriticalAddonsOnly},
{{- "" }} {key: node.kubernetes.io/unreachable, value: never, effect: NoExecute}, {key: node.kubernetes.io/not-ready, value: never, effect: NoExecute}]
{{- end }}

{{/* The nodes on which the plugin runs. */}}
{{- define "nri-nvidia-driver.nodes" -}}
nodeSelector: {{ toJson .Values.nodeSelector }}
affinity: {{ include "nri-nvidia-driver.affinity" . }}
{{- end }}
