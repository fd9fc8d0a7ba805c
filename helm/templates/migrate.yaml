{{- $component := mergeOverwrite (deepCopy .Values.defaults) .Values.migrate (dict "args" (list "migrate")) }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "anabranch.name" . }}-migrate
  labels:
    {{- include "anabranch.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    # A failed one stays, for its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    {{- include "anabranch.pod" (dict "root" . "name" "migrate" "component" $component) | nindent 4 }}
