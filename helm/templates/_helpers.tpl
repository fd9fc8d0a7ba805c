{{- define "anabranch.name" -}}
{{- $name := contains "anabranch" .Release.Name | ternary .Release.Name (printf "%s-anabranch" .Release.Name) -}}
{{- $name | trunc 35 | trimSuffix "-" -}}
{{- end }}

{{- define "anabranch.selector" -}}
app.kubernetes.io/name: anabranch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "anabranch.labels" -}}
{{ include "anabranch.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Picks this release's series out of a shared Prometheus. */}}
{{- define "anabranch.series" -}}
namespace="{{ .Release.Namespace }}",service="{{ include "anabranch.name" . }}-metrics"
{{- end }}

{{- define "anabranch.url" -}}
http://{{ include "anabranch.name" . }}-api:8080
{{- end }}

{{- define "anabranch.publicUrl" -}}
{{- if .Values.publicUrl -}}
{{ .Values.publicUrl }}
{{- else if .Values.ingress.enabled -}}
http{{ if .Values.ingress.tlsSecret }}s{{ end }}://{{ .Values.ingress.host }}
{{- else if .Values.oidc.issuer -}}
{{ fail "oidc needs publicUrl or an ingress, for the address that the provider sends browsers back to" }}
{{- else -}}
{{ include "anabranch.url" . }}
{{- end -}}
{{- end }}

{{/* Every long-running component by name, with the defaults filled in. */}}
{{- define "anabranch.components" -}}
{{- $all := dict -}}
{{- range $service := list "api" "rollup" "triggers" "dispatcher" -}}
  {{- $args := list "serve" $service -}}
  {{- if eq $service "api" }}{{ $args = concat $args (list "--host" $.Values.listenAddress "--port" "8080") }}{{ end -}}
  {{- $_ := set $all $service (mergeOverwrite (deepCopy $.Values.defaults) (get $.Values $service) (dict "args" $args)) -}}
{{- end -}}
{{- range $name, $pool := .Values.workers -}}
  {{- $args := list "worker" $pool.app "--name" "$(POD_NAME)" -}}
  {{- range $pool.groups }}{{ $args = concat $args (list "--group" .) }}{{ end -}}
  {{- with $pool.jobs }}{{ $args = concat $args (list "--jobs" (toString .)) }}{{ end -}}
  {{- $_ := set $all (printf "worker-%s" $name) (mergeOverwrite (deepCopy $.Values.defaults) $pool (dict "args" $args)) -}}
{{- end -}}
{{- toJson $all -}}
{{- end }}
