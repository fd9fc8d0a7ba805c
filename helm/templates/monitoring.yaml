{{- $series := include "anabranch.series" . }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "anabranch.name" . }}
  labels:
    {{- include "anabranch.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "anabranch.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - {port: internal, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "anabranch.name" . }}
  labels:
    {{- include "anabranch.labels" . | nindent 4 }}
    {{- with .Values.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    - name: {{ include "anabranch.name" . }}
      rules:
        {{- range $name, $alert := .Files.Get "files/alerts.yaml" | fromYaml }}
        {{- if not (has $name $.Values.alerts.without) }}
        - alert: {{ $name }}
          expr: {{ $alert.expr | replace "$series" $series | replace "$waiting" (toJson $.Values.alerts.waitingSeconds) | replace "$lag" (toJson $.Values.alerts.lagRecords) | quote }}
          for: {{ $alert.for }}
          labels: {severity: {{ $alert.severity }}, namespace: {{ quote $.Release.Namespace }}, release: {{ quote $.Release.Name }}}
          annotations: {summary: {{ quote $alert.summary }}}
        {{- end }}
        {{- end }}
{{- end }}
{{- if .Values.dashboard.enabled }}
{{- $panels := list }}
{{- range $number, $panel := .Files.Get "files/panels.yaml" | fromYamlArray }}
  {{- $targets := list }}
  {{- range $legend, $query := $panel.queries }}
    {{- $targets = append $targets (dict "refId" (printf "Q%d" (len $targets)) "legendFormat" $legend "expr" (replace "$series" $series $query)) }}
  {{- end }}
  {{- $panels = append $panels (dict
    "id" (add1 $number) "type" "timeseries" "title" $panel.title "targets" $targets
    "datasource" (dict "type" "prometheus" "uid" "${datasource}")
    "fieldConfig" (dict "defaults" (dict "unit" $panel.unit "min" 0) "overrides" list)
    "gridPos" (dict "w" 8 "h" 8 "x" (mul 8 (mod $number 3)) "y" (mul 8 (div $number 3)))
  ) }}
{{- end }}
{{- $place := printf "%s/%s" .Release.Namespace .Release.Name }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "anabranch.name" . }}-dashboard
  labels:
    {{- include "anabranch.labels" . | nindent 4 }}
    {{- with .Values.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  anabranch-{{ .Release.Namespace }}-{{ .Release.Name }}.json: {{ dict
    "title" (printf "Anabranch (%s)" $place) "uid" (sha256sum $place | trunc 20) "schemaVersion" 39
    "refresh" "30s" "time" (dict "from" "now-3h" "to" "now") "panels" $panels
    "templating" (dict "list" (list (dict "name" "datasource" "type" "datasource" "query" "prometheus")))
    | toRawJson | quote }}
{{- end }}
