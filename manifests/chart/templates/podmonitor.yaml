{{- if .Values.metrics.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: nodens
  namespace: {{ .Values.namespace }}
  labels: {{- include "nodens.labelsWith" (list . "nodens" .Values.metrics.podMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "nodens.selector" . | nindent 6 }}
  podMetricsEndpoints:
  - path: /metrics
    interval: {{ .Values.metrics.podMonitor.interval }}
    # The pod declares no port, so the address is put together here.
    relabelings:
    - {action: replace, sourceLabels: [__meta_kubernetes_pod_ip], regex: "([^:]+)", targetLabel: __address__, replacement: "$1:{{ .Values.metrics.port }}"}
    - {action: replace, sourceLabels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", targetLabel: __address__, replacement: "[$1]:{{ .Values.metrics.port }}"}
    - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
