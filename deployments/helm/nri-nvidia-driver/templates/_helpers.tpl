{{- define "nri-nvidia-driver.name" -}}
{{ contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "nri-nvidia-driver.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nri-nvidia-driver.metadata" -}}
name: {{ include "nri-nvidia-driver.name" . }}
{{ include "nri-nvidia-driver.place" . }}
{{- end }}

{{- define "nri-nvidia-driver.place" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "nri-nvidia-driver.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* These five are empty for no. A key that is missing, as after --reuse-values, has its default. */}}
{{- define "nri-nvidia-driver.usesAPI" -}}
{{ if ne (toString .Values.kubernetesAPI) "false" }}true{{ end }}
{{- end }}

{{- define "nri-nvidia-driver.restarts" -}}
{{ if ne (toString .Values.restartMissed) "false" }}{{ include "nri-nvidia-driver.usesAPI" . }}{{ end }}
{{- end }}

{{- define "nri-nvidia-driver.makesAccount" -}}
{{ if ne (toString (.Values.serviceAccount | default dict).create) "false" }}true{{ end }}
{{- end }}

{{- define "nri-nvidia-driver.allots" -}}
{{ if (.Values.devicePlugin | default dict).enabled }}true{{ end }}
{{- end }}

{{/* Before 1.30, no policy could confine the right to one Node. */}}
{{- define "nri-nvidia-driver.writesNodes" -}}
{{- $given := .Values.nodeStatus | default dict }}
{{- if and (ne (toString $given.enabled) "false") (include "nri-nvidia-driver.usesAPI" .) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) -}}
true
{{- else if or $given.startupTaint (eq (toString $given.labels) "true") }}
{{- fail "nodeStatus.startupTaint and nodeStatus.labels need nodeStatus.enabled, kubernetesAPI, and Kubernetes 1.30 or later." }}
{{- end }}
{{- end }}

{{/* An admission policy's match condition. */}}
{{- define "nri-nvidia-driver.isOurRequest" -}}
{name: ours, expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "nri-nvidia-driver.account" . | trimAll "\"" }}'}
{{- end }}

{{/* Takes a name and the path of a map in a Node, and gives the admission policy's variables for the keys that differ. */}}
{{- define "nri-nvidia-driver.changedKeys" -}}
{{- $old := printf "variables.old_%s" (first .) }}
{{- $new := printf "variables.new_%s" (first .) -}}
- {name: old_{{ first . }}, expression: "dyn(oldObject){{ last . }}.orValue({})"}
- {name: new_{{ first . }}, expression: "dyn(object){{ last . }}.orValue({})"}
- name: {{ first . }}
  expression: >-
    {{ $old }}.filter(key, !(key in {{ $new }})) +
    {{ $new }}.filter(key, !(key in {{ $old }}) || {{ $old }}[key] != {{ $new }}[key])
{{- end }}

{{/* Takes one rule or a list. Helm would print a large number with an exponent. */}}
{{- define "nri-nvidia-driver.rules" -}}
{{- $rules := list }}
{{- range kindIs "slice" . | ternary . (list .) | compact }}
{{- $rules = append $rules (kindIs "string" . | ternary . (int64 .)) }}
{{- end }}
{{- join "," $rules }}
{{- end }}

{{- define "nri-nvidia-driver.account" -}}
{{- $usual := include "nri-nvidia-driver.makesAccount" . | empty | ternary "default" (include "nri-nvidia-driver.name" .) }}
{{- $name := (.Values.serviceAccount | default dict).name | default $usual }}
{{- if and (eq $name "default") (include "nri-nvidia-driver.usesAPI" .) }}
{{- fail "Every pod without an account of its own would get our role through the default one, so set serviceAccount.name to another." }}
{{- end }}
{{- quote $name }}
{{- end }}

{{- define "nri-nvidia-driver.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion }}
{{- with .Values.image.digest }}{{ $tag = printf "%s@%s" (splitList "@" $tag | first) . }}{{ end -}}
image: "{{ .Values.image.repository }}:{{ $tag }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* The terms are alternatives, so each must keep the plugin off a labelled node. An empty one matches no node, and stays so. */}}
{{- define "nri-nvidia-driver.affinity" -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $affinity := deepCopy (.Values.affinity | default dict) }}
{{- $nodes := $affinity.nodeAffinity | default dict }}
{{- $notRetired := dict "key" "nri-nvidia-driver/chart" "operator" "NotIn" "values" (list "skip" "cleanup") }}
{{- $terms := (get $nodes $required | default dict).nodeSelectorTerms }}
{{- range $terms }}
{{- if or .matchExpressions .matchFields }}
{{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) $notRetired) }}
{{- end }}
{{- end }}
{{- $terms = $terms | default (list (dict "matchExpressions" (list $notRetired))) }}
{{- set $affinity "nodeAffinity" (set $nodes $required (dict "nodeSelectorTerms" $terms)) | toJson }}
{{- end }}

{{- define "nri-nvidia-driver.updateStrategy" -}}
{{- $given := .Values.updateStrategy | default dict }}
{{- if eq ($given.type | default "") "OnDelete" -}}
type: OnDelete
{{- else -}}
{{- $rolling := $given.rollingUpdate | default dict }}
{{- /* Kubernetes takes exactly one of the two as other than zero. */}}
{{- $stopsFirst := not (has (toString ($rolling.maxUnavailable | default 0)) (list "0" "0%")) }}
{{- $surge := hasKey $rolling "maxSurge" | ternary $rolling.maxSurge ($stopsFirst | ternary 0 .Values.maxSurge) }}
{{- $surges := not (has (toString $surge) (list "0" "0%")) }}
{{- if eq $surges $stopsFirst }}
{{- fail "updateStrategy.rollingUpdate needs exactly one of maxSurge and maxUnavailable above zero. Prefer maxSurge, which misses no container." }}
{{- end -}}
type: RollingUpdate
rollingUpdate: {maxSurge: {{ $surge }}, maxUnavailable: {{ $rolling.maxUnavailable | default 0 }}}
{{- end }}
{{- end }}
