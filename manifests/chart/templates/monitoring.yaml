{{- $prefix := printf "%s_" .Values.metrics.prefix }}
{{- if .Values.metrics.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: nodens
  namespace: {{ .Values.namespace }}
  labels:
    {{- include "nodens.labels" . | nindent 4 }}
    {{- with .Values.metrics.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "nodens_" $prefix | replace "docs/troubleshooting.md" .Values.metrics.alerts.guide | nindent 2 }}
{{- end }}
{{- if .Values.metrics.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodens-dashboard
  namespace: {{ .Values.namespace }}
  labels:
    {{- include "nodens.labels" . | nindent 4 }}
    {{- with .Values.metrics.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  nodens.json: | {{- .Files.Get "files/dashboard.json" | replace "nodens_" $prefix | nindent 4 }}
{{- end }}
