{{- $prefix := printf "%s_" .Values.metrics.prefix }}
{{- if .Values.metrics.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: nodens
  namespace: {{ .Values.namespace }}
  labels: {{- include "nodens.labelsWith" (list . "nodens" .Values.metrics.alerts.labels) | nindent 4 }}
{{- $rules := .Files.Get "files/alerts.yaml" | replace "nodens_" $prefix | fromYaml }}
{{- range (first $rules.groups).rules }}
  {{- /* A link that leads nowhere is worse than none, and the description has the first step. */}}
  {{- if has $.Values.metrics.alerts.guide (list "" "docs/troubleshooting.md") }}{{ $_ := unset .annotations "runbook_url" }}
  {{- else }}{{ $_ := set .annotations "runbook_url" (replace "docs/troubleshooting.md" $.Values.metrics.alerts.guide .annotations.runbook_url) }}
  {{- end }}
{{- end }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- if .Values.metrics.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodens-dashboard
  namespace: {{ .Values.namespace }}
  labels: {{- include "nodens.labelsWith" (list . "nodens" .Values.metrics.dashboard.labels) | nindent 4 }}
data:
  nodens.json: | {{- .Files.Get "files/dashboard.json" | replace "nodens_" $prefix | nindent 4 }}
{{- end }}
