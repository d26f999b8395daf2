{{/* Names are fixed: a node has room for one installation. */}}
{{- define "nodens.selector" -}}
app.kubernetes.io/name: nodens
{{- end }}

{{- define "nodens.labels" -}}
{{ include "nodens.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "nodens.args" -}}
{{- $host := eq .Values.network "host" }}
{{- $args := list "serve" "--cluster-domain" .Values.clusterDomain }}
{{- $args = concat $args (list "--cluster-dns-service" (printf "%s/nodens-cluster-dns" .Values.namespace)) }}
{{- $args = concat $args (list "--admin" (printf "[$(POD_IP)]:%v" .Values.metrics.port) "--metrics-prefix" .Values.metrics.prefix) }}
{{- if $host }}
  {{- $args = append $args "--node-setup" }}
  {{- range .Values.listen }}{{ $args = concat $args (list "--listen" .) }}{{ end }}
  {{- if .Values.conntrack }}{{ $args = append $args "--conntrack" }}{{ end }}
  {{- if .Values.takeClusterIP }}
    {{- $args = concat $args (list "--take-service" (printf "%s/%s" .Values.namespace .Values.clusterDns.service)) }}
  {{- end }}
{{- else if or .Values.takeClusterIP .Values.listen .Values.teardown }}
  {{- fail "takeClusterIP, listen and teardown need network: host" }}
{{- else }}
  {{- $args = concat $args (list "--listen" "$(POD_IPS)") }}
{{- end }}
{{- with .Values.apiServer }}{{ $args = concat $args (list "--api-server" .) }}{{ end }}
{{- range $key, $value := .Values.settings }}{{ $args = append $args (printf "--%s=%v" $key $value) }}{{ end }}
{{- toYaml (concat $args .Values.extraArgs) }}
{{- end }}
