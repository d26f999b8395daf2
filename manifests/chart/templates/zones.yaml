{{- if eq (include "nodens.valueOf" (list . "same-zone") | lower) "prefer" -}}
# Its slices have every agent with its node's zone, so that each can learn its own with no right to read Nodes.
apiVersion: v1
kind: Service
metadata:
  name: nodens-zones
  namespace: {{ .Values.namespace }}
  labels: {{- include "nodens.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "nodens.selector" . | nindent 4 }}
{{- end }}
