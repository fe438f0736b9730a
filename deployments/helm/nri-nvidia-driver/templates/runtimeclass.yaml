{{- $class := .Values.runtimeClass | default dict }}
{{- if and $class.create (not .Values.cleanup.nodes) }}
{{- $name := $class.name | default "nvidia" }}
{{- $handler := $class.handler | default "runc" }}
{{- $found := lookup "node.k8s.io/v1" "RuntimeClass" "" $name }}
{{- $notes := dig "metadata" "annotations" dict $found }}
{{- $ours := and (eq (get $notes "meta.helm.sh/release-name") .Release.Name) (eq (get $notes "meta.helm.sh/release-namespace") .Release.Namespace) }}

{{- /* A class cannot change its handler, and to delete another's would only start a fight with its owner. */}}
{{- if and $found (ne $found.handler $handler) (or $ours (not (has $found.handler (.Values.serveHandlers | default list)))) }}
{{- $exists := printf "The RuntimeClass %q exists with the handler %q, which cannot be changed to %q." $name $found.handler $handler }}
{{- if $ours }}
{{- fail (printf "%s Upgrade with runtimeClass.create=false, and then again with true and the new handler, which every GPU node must have. New pods of the class are refused in between." $exists) }}
{{- end }}
{{- $owner := "" }}
{{- range dig "metadata" "ownerReferences" list $found }}
{{- if eq .kind "ClusterPolicy" }}{{ $owner = " The GPU Operator made it." }}{{ end }}
{{- end }}
{{- if hasKey $notes "objectset.rio.cattle.io/id" }}
{{- $owner = " k3s made it." }}
{{- else if hasKey $notes "meta.helm.sh/release-name" }}
{{- $owner = printf " The Helm release %q made it." (get $notes "meta.helm.sh/release-name") }}
{{- end }}
{{- fail (printf "%s%s Leave it as it is, and try again with runtimeClass.create=false. Its pods then work as they do today. To move them over, follow docs/moving.md from its start: a device plugin without compatWithCPUManager gives them no driver once the class is gone." $exists $owner) }}
{{- end }}

{{- /* Another's class that we serve stays theirs. */}}
{{- if or $ours (not $found) }}
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "nri-nvidia-driver.selector" . | nindent 4 }}
handler: {{ quote $handler }}
# This costs a pod nothing, and is how the plugin knows that it names the class.
overhead: {podFixed: {memory: "0"}}
{{- end }}
{{- end }}
