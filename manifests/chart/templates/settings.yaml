apiVersion: v1
kind: ConfigMap
metadata:
  name: nodens
  namespace: {{ .Values.namespace }}
  labels: {{- include "nodens.labels" . | nindent 4 }}
  {{- include "nodens.keep" . }}
data: {{- include "nodens.files" . | nindent 2 }}
