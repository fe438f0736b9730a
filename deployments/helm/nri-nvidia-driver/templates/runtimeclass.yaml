{{- $class := .Values.runtimeClass | default dict }}
{{- if and $class.create (not .Values.cleanup.nodes) }}
{{- $name := $class.name | default "nvidia" }}
{{- $handler := $class.handler | default "runc" }}
{{- $found := lookup "node.k8s.io/v1" "RuntimeClass" "" $name }}
{{- $notes := dig "metadata" "annotations" dict $found }}
{{- $ours := and (eq (get $notes "meta.helm.sh/release-name") .Release.Name) (eq (get $notes "meta.helm.sh/release-namespace") .Release.Namespace) }}

{{- /* A class cannot change its handler, and to delete another's would only start a fight with its owner. */}}
{{- if and $found (ne $found.handler $handler) (or $ours (not (has $found.handler (.Values.serveHandlers | default list)))) }}
{{- $first := "" }}
{{- range dig "metadata" "ownerReferences" list $found }}
{{- if eq .kind "ClusterPolicy" }}
{{- $first = "The GPU Operator made it, so first set both toolkit.enabled=false and operator.runtimeClass=runc in its values. " }}
{{- end }}
{{- end }}
{{- if hasKey $notes "objectset.rio.cattle.io/id" }}
{{- $first = "k3s made it, and restores it at each start, so first run its servers with --disable=runtimes. " }}
{{- else if and (not $ours) (hasKey $notes "meta.helm.sh/release-name") }}
{{- $first = printf "The Helm release %q made it, so first take it out of that. " (get $notes "meta.helm.sh/release-name") }}
{{- end }}
{{- $other := $ours | ternary "" (printf " Or keep it: make that handler plain runc on the nodes, and set serveHandlers={%s}." $found.handler) }}
{{- fail (printf "The RuntimeClass %q exists with the handler %q, which cannot be changed to %q. %sRun \"kubectl delete runtimeclass %s\", which leaves running pods alone, and try again.%s" $name $found.handler $handler $first $name $other) }}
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
{{- end }}
{{- end }}
