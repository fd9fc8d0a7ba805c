{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "anabranch.name" $ }}
  labels:
    {{- include "anabranch.labels" $ | nindent 4 }}
spec:
  podSelector: &own
    matchLabels:
      {{- include "anabranch.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: http}]
      from:
        - podSelector: *own
        {{- with .apiFrom }}{{ toYaml . | nindent 8 }}{{ end }}
    {{- with .metricsFrom }}
    - ports: [{port: internal}]
      from: {{ toJson . }}
    {{- end }}
  {{- with .egress }}
  egress:
    - ports: [{port: http}]
      to:
        - podSelector: *own
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
