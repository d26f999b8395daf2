{{- $live := dict "kube-dns-config" "/etc/kube-dns" }}
{{- range $key, $value := .Values.settings }}
  {{- if not (include "nodens.startupFlag" (list $ $key)) }}{{ $_ := set $live $key $value }}{{ end }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodens
  namespace: {{ .Values.namespace }}
  labels: {{- include "nodens.labels" . | nindent 4 }}
data:
  nodens.yaml: | {{- toYaml $live | nindent 4 }}
  {{- with .Values.files }}{{ toYaml . | nindent 2 }}{{ end }}
