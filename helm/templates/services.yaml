apiVersion: v1
kind: Service
metadata:
  name: {{ include "anabranch.name" . }}-api
  labels:
    {{- include "anabranch.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "anabranch.selector" . | nindent 4 }}
    app.kubernetes.io/component: api
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "anabranch.name" . }}-metrics
  labels:
    {{- include "anabranch.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "anabranch.selector" . | nindent 4 }}
  ports:
    - {name: internal, port: 9090, targetPort: internal}
