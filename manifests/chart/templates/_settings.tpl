{{/* As for the agent, cache-size, cacheSize and CACHE_SIZE are one key. */}}
{{- define "nodens.spelling" -}}
{{ . | replace "-" "" | replace "_" "" | lower }}
{{- end }}

{{/* Given the chart and a key: the setting's name in files/settings.yaml, or nothing. */}}
{{- define "nodens.setting" -}}
{{- $wanted := include "nodens.spelling" (last .) }}
{{- range $name, $_ := (first .).Files.Get "files/settings.yaml" | fromYaml }}
  {{- if eq (include "nodens.spelling" $name) $wanted }}{{ $name }}{{ end }}
{{- end }}
{{- end }}

{{/* Given the chart and a setting's name: its value under `settings`, in whatever spelling, or nothing. */}}
{{- define "nodens.valueOf" -}}
{{- $wanted := include "nodens.spelling" (last .) }}
{{- range $key, $value := (first .).Values.settings }}
  {{- if eq (include "nodens.spelling" $key) $wanted }}{{ $value | default "" }}{{ end }}
{{- end }}
{{- end }}

{{/* Given the chart and a key of .Values.settings: its flag, if that setting is read at start-up only. */}}
{{- define "nodens.startupFlag" -}}
{{- $groups := (first .).Files.Get "files/settings.yaml" | fromYaml }}
{{- $key := last . }}
{{- $name := include "nodens.setting" . }}
{{- $charts := list
  "admin" "cluster-dns-service" "cluster-domain" "conntrack" "from" "kubeconfig" "list-spread" "listen"
  "metrics-prefix" "node-setup" "redirected-service" "remove-nodelocaldns" "rollout-id" "socket" "supervise" "take-service" "watch" "watch-pods"
}}
{{- if not $name }}
  {{- fail (printf "settings.%s: there is no such setting; docs/settings.md lists them" $key) }}
{{- else if has (kebabcase $key | replace "_" "-") $charts }}
  {{- fail (printf "settings.%s belongs to the chart; see its own values" $key) }}
{{- else if has $name $charts }}
  {{- /* A stored values file may spell one as a single word. It stays in the file, where the chart's flags override it. */}}
{{- else if eq (get $groups $name) "startup" }}--{{ $name }}
{{- end }}
{{- end }}

{{/* Given the chart and the routes: fails for a key that a route cannot have. */}}
{{- define "nodens.checkRoutes" -}}
{{- $chart := first . }}
{{- $groups := $chart.Files.Get "files/settings.yaml" | fromYaml }}
{{- range $zone, $route := last . }}
  {{- if kindIs "map" $route }}
    {{- range $key, $_ := $route }}
      {{- if ne (get $groups (include "nodens.setting" (list $chart $key))) "route" }}
        {{- fail (printf "settings.routes.%s.%s: a route has no such setting; docs/settings.md lists them" $zone $key) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The data of a ConfigMap: the settings that are not flags, and the files beside them. */}}
{{- define "nodens.files" -}}
{{- $live := dict "kube-dns-config" "/etc/kube-dns" }}
{{- with include "nodens.rolloutId" . }}{{ $_ := set $live "rollout-id" . }}{{ end }}
{{- if and (include "nodens.followsCorefile" .) (not (include "nodens.valueOf" (list . "corefile"))) }}
  {{- $_ := set $live "corefile" (printf "/etc/cluster-dns/%s" (dig "corefile" "file" "Corefile" .Values.AsMap)) }}
{{- end }}
{{- range $key, $value := .Values.settings }}
  {{- $name := include "nodens.setting" (list $ $key) }}
  {{- if and (eq $name "routes") (kindIs "map" $value) }}{{ include "nodens.checkRoutes" (list $ $value) }}{{ end }}
  {{- if eq $name "kube-dns-config" }}{{ $_ := set $live $name $value }}
  {{- else if not (include "nodens.startupFlag" (list $ $key)) }}{{ $_ := set $live $key $value }}
  {{- end }}
{{- end -}}
nodens.yaml: | {{- toYaml $live | nindent 2 }}
{{- with .Values.files }}{{ toYaml . | nindent 0 }}{{ end }}
{{- end }}
