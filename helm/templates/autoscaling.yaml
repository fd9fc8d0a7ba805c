{{- $series := include "anabranch.series" . }}
{{- $measures := dict
  "receivers" `anabranch_receiver_lag{%s,receiver=%q}`
  "flows" `anabranch_jobs_waiting{%s,flow=%q}`
  "queues" `anabranch_resources_waiting{%s,queue=%q}`
  "pipelines" `anabranch_tasks{%s,status="waiting",pipeline=%q}`
}}
{{- range $name, $component := include "anabranch.components" . | fromJson }}
{{- with $scaling := $component.autoscaling }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "anabranch.name" $ }}-{{ $name }}
  labels:
    {{- include "anabranch.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ include "anabranch.name" $ }}-{{ $name }}}
  # Never none: a pool registers its flows and receivers by running.
  minReplicaCount: {{ max 1 $component.replicas }}
  maxReplicaCount: {{ max $scaling.maxReplicas $component.replicas }}
  triggers:
    {{- range $kind, $measure := $measures }}
    {{- range $subject, $target := get $scaling $kind | default dict }}
    - type: prometheus
      metadata:
        serverAddress: {{ required "autoscaling needs keda.prometheusAddress" $.Values.keda.prometheusAddress | quote }}
        query: {{ printf $measure $series $subject | printf "max(%s)" | quote }}
        threshold: {{ toJson $target | quote }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
