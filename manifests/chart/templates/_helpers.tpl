{{/* Names are fixed: a node has room for one installation. */}}
{{- define "nodens.selector" -}}
app.kubernetes.io/name: nodens
{{- end }}

{{- define "nodens.labels" -}}
{{ include "nodens.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Given the chart and a key of .Values.settings: its flag, if that setting is read at start-up only. */}}
{{- define "nodens.startupFlag" -}}
{{- $groups := (first .).Files.Get "files/settings.yaml" | fromYaml }}
{{- $key := last . }}
{{- $flag := kebabcase $key | replace "_" "-" }}
{{- if has $flag (list
  "admin" "cluster-dns-service" "cluster-domain" "conntrack" "from" "kubeconfig" "list-spread" "listen"
  "metrics-prefix" "node-setup" "socket" "take-service" "watch" "watch-pods"
) }}{{ fail (printf "settings.%s belongs to the chart; see its own values" $key) }}
{{- else if eq (get $groups $flag) "startup" }}--{{ $flag }}
{{- end }}
{{- end }}

{{- define "nodens.args" -}}
{{- $host := eq .Values.network "host" }}
{{- $args := list "serve" "--config" "/etc/nodens/nodens.yaml" "--cluster-domain" .Values.clusterDomain }}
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
{{- if eq (toString .Values.watch) "services" }}{{ $args = concat $args (list "--watch" "services") }}{{ end }}
{{- with .Values.listSpread }}{{ $args = concat $args (list "--list-spread" (toString .)) }}{{ end }}
{{- if .Values.watchPods }}{{ $args = concat $args (list "--watch-pods" "$(NODE_NAME)") }}{{ end }}
{{- with .Values.apiServer }}{{ $args = concat $args (list "--api-server" .) }}{{ end }}
{{- range $key, $value := .Values.settings }}
  {{- with include "nodens.startupFlag" (list $ $key) }}{{ $args = concat $args (list . (toJson $value | trimAll "\"")) }}{{ end }}
{{- end }}
{{- toYaml (concat $args .Values.extraArgs) }}
{{- end }}
