{{- range $name, $component := include "anabranch.components" . | fromJson }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "anabranch.name" $ }}-{{ $name }}
  labels:
    {{- include "anabranch.labels" $ | nindent 4 }}
spec:
  {{- if not $component.autoscaling }}
  replicas: {{ $component.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "anabranch.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $name }}
  template:
    {{- include "anabranch.pod" (dict "root" $ "name" $name "component" $component) | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "anabranch.name" $ }}-{{ $name }}
  labels:
    {{- include "anabranch.labels" $ | nindent 4 }}
spec:
  maxUnavailable: {{ $component.maxUnavailable }}
  # Pods are unready while Kafka or PostgreSQL is away, and that must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "anabranch.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $name }}
{{- end }}
