{{/* Names are fixed: a node has room for one installation. */}}
{{- define "nodens.selector" -}}
app.kubernetes.io/name: nodens
{{- end }}

{{- define "nodens.labels" -}}
{{ include "nodens.labelsWith" (list . "nodens" dict) }}
{{- end }}

{{/* Given the chart, a name and further labels. No value can change the name, which selectors need. */}}
{{- define "nodens.labelsWith" -}}
{{- $chart := first . }}
{{- $labels := dict "app.kubernetes.io/version" $chart.Chart.AppVersion }}
{{- $labels = mergeOverwrite $labels ($chart.Values.commonLabels | default dict) (last . | default dict) }}
{{- toYaml (set $labels "app.kubernetes.io/name" (index . 1)) }}
{{- end }}

{{/* Under `helm upgrade --reuse-values`, values that an older chart lacked are absent. */}}
{{- define "nodens.serviceAccount" -}}
{{ dig "serviceAccount" "name" "nodens" .Values.AsMap }}
{{- end }}

{{/* Empty if all is well. `helm template` without -n gives the namespace default. */}}
{{- define "nodens.namespaceWarning" -}}
{{- if ne .Release.Namespace .Values.namespace -}}
WARNING: nodens goes into {{ .Values.namespace }}, beside the cluster's DNS pods, and not into {{ .Release.Namespace }}, where Helm keeps the release. The value `namespace` decides that.
{{- end }}
{{- end }}

{{/* Given a default and a value: the value's keys replace the default's. */}}
{{- define "nodens.overlaid" -}}
{{- $result := first . }}
{{- range $key, $value := last . }}
  {{- $_ := set $result $key $value }}
{{- end }}
{{- toYaml $result }}
{{- end }}

{{/* For the pods that need no privilege. */}}
{{- define "nodens.unprivileged" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
runAsNonRoot: true
runAsUser: 65532
capabilities: {drop: [ALL]}
{{- end }}

{{- define "nodens.image" -}}
{{- $version := printf ":%s" (.Values.image.tag | default .Chart.AppVersion) }}
{{- with .Values.image.digest }}{{ $version = printf "@%s" . }}{{ end -}}
image: {{ print .Values.image.repository $version | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/*
On all that the agents need. Kubelets and pods go on asking the link-local address after a bare
`helm uninstall`, so Helm may delete these only once the nodes are clean. A pre-delete hook could
refuse instead, but would leave the release `uninstalling`, which no upgrade accepts.
*/}}
{{- define "nodens.keep" -}}
{{- if and (eq .Values.network "host") (not .Values.teardown) }}
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
{{- end }}

{{/*
The Service of the cluster's DNS, as JSON, or {} where Helm cannot look. Where none is called kube-dns,
as on RKE2, it is the one with that label and a cluster IP.
*/}}
{{- define "nodens.dnsService" -}}
{{- $found := lookup "v1" "Service" .Values.namespace .Values.clusterDns.service }}
{{- if and (not $found) (eq .Values.clusterDns.service "kube-dns") }}
  {{- range (lookup "v1" "Service" .Values.namespace "").items }}
    {{- $service := . }}
    {{- if and (eq (dig "metadata" "labels" "k8s-app" "" .) "kube-dns") (ne (toString .spec.clusterIP) "None") }}
      {{- range .spec.ports }}{{ if eq (int .port) 53 }}{{ $found = $found | default $service }}{{ end }}{{ end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $found }}
{{- end }}

{{- define "nodens.dnsServiceName" -}}
{{ include "nodens.dnsService" . | fromJson | dig "metadata" "name" .Values.clusterDns.service }}
{{- end }}

{{/* As JSON: the labels of the DNS pods. */}}
{{- define "nodens.dnsSelector" -}}
{{- $found := include "nodens.dnsService" . | fromJson | dig "spec" "selector" dict }}
{{- .Values.clusterDns.selector | default $found | default (dict "k8s-app" "kube-dns") | toJson }}
{{- end }}

{{/* As JSON: the names of the DNS Service's ports, which a redirect must match. */}}
{{- define "nodens.portNames" -}}
{{- $names := dict "udp" "dns" "tcp" "dns-tcp" }}
{{- range include "nodens.dnsService" . | fromJson | dig "spec" "ports" list }}
  {{- if and (eq (int .port) 53) .name }}{{ $_ := set $names (lower .protocol) .name }}{{ end }}
{{- end }}
{{- merge (dig "clusterDns" "portNames" dict .Values.AsMap | deepCopy) $names | toJson }}
{{- end }}

{{/* Whose Local Redirect Policy leads to the agents: the word chart or operator, or nothing. */}}
{{- define "nodens.redirect" -}}
{{- $wanted := dig "redirect" "auto" .Values.AsMap | toString }}
{{- $owner := "" }}
{{- if eq .Values.network "pod" }}
  {{- if eq $wanted "true" }}{{ $owner = "chart" }}{{ end }}
  {{- if .Capabilities.APIVersions.Has "cilium.io/v2/CiliumLocalRedirectPolicy" }}
    {{- if eq $wanted "auto" }}{{ $owner = "chart" }}{{ end }}
    {{- $service := include "nodens.dnsServiceName" . }}
    {{- range (lookup "cilium.io/v2" "CiliumLocalRedirectPolicy" .Values.namespace "").items }}
      {{- $isOurs := eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" .) $.Release.Name }}
      {{- if and (not $isOurs) (eq (dig "spec" "redirectFrontend" "serviceMatcher" "serviceName" "" .) $service) }}{{ $owner = "operator" }}{{ end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $owner }}
{{- end }}

{{/* Empty if not. */}}
{{- define "nodens.followsCorefile" -}}
{{ if dig "corefile" "follow" true .Values.AsMap }}yes{{ end }}
{{- end }}

{{/* As JSON: each folder beneath the Corefile's, with the sources of its volume. */}}
{{- define "nodens.corefileFolders" -}}
{{- $folders := dict }}
{{- if include "nodens.followsCorefile" . }}
  {{- $service := include "nodens.dnsServiceName" . }}
  {{- $usual := list (dict "name" (eq $service "kube-dns" | ternary "coredns" $service)) (dict "name" "coredns-custom" "folder" "custom") }}
  {{- range dig "corefile" "configMaps" list .Values.AsMap | default $usual }}
    {{- $path := clean (printf "/etc/cluster-dns/%s" (.folder | default "")) }}
    {{- $source := dict "configMap" (set (omit . "folder") "optional" true) }}
    {{- $_ := set $folders $path (append (get $folders $path | default list) $source) }}
  {{- end }}
{{- end }}
{{- toJson $folders }}
{{- end }}

{{/* The ConfigMap with stub domains, or nothing. CoreDNS ignores it, but NodeLocal DNSCache and kube-dns read it. */}}
{{- define "nodens.kubeDnsConfigMap" -}}
{{- if ne (toString .Values.kubeDnsConfigMap) "auto" }}{{ .Values.kubeDnsConfigMap | default "" }}
{{- else if or (eq .Values.metrics.prefix "coredns") .Values.removeNodeLocalDNS (not (include "nodens.followsCorefile" .)) }}kube-dns
{{- end }}
{{- end }}

{{/* The flags of `serve` and `check-config`. */}}
{{- define "nodens.flags" -}}
{{ include "nodens.flagsOfValues" . }}
{{- with include "nodens.rolloutId" . }}
- --rollout-id={{ . }}
{{- end }}
{{- end }}

{{/*
It stands for all that can keep a new agent from becoming ready. The settings file has it too, and an agent
refuses a file with another. With OnDelete there is none, since old agents may then run for months.
*/}}
{{- define "nodens.rolloutId" -}}
{{- if ne (dig "updateStrategy" "type" "" .Values.AsMap) "OnDelete" }}
{{- $values := pick .Values.AsMap "imagePullSecrets" "extraEnv" "extraVolumes" "extraVolumeMounts" "securityContext" "podSecurityContext" "resources" "priorityClassName" }}
{{- $parts := list $values }}
{{- range list "flagsOfValues" "image" "corefileFolders" "kubeDnsConfigMap" "serviceAccount" }}{{ $parts = append $parts (include (print "nodens." .) $) }}{{ end -}}
r{{ toJson $parts | sha256sum | trunc 10 }}
{{- end }}
{{- end }}

{{- define "nodens.flagsOfValues" -}}
{{- $host := eq .Values.network "host" }}
{{- $service := include "nodens.dnsServiceName" . }}
{{- $args := list "--config" "/etc/nodens/nodens.yaml" "--cluster-domain" .Values.clusterDomain }}
{{- $args = concat $args (list "--cluster-dns-service" (printf "%s/nodens-cluster-dns" .Values.namespace)) }}
{{- $args = concat $args (list "--admin" (printf "[%s]:%v" (.Values.metrics.address | default "$(POD_IP)") .Values.metrics.port) "--metrics-prefix" .Values.metrics.prefix) }}
{{- if $host }}
  {{- $args = append $args "--node-setup" }}
  {{- range .Values.listen }}{{ $args = concat $args (list "--listen" .) }}{{ end }}
  {{- if .Values.conntrack }}{{ $args = append $args "--conntrack" }}{{ end }}
  {{- if .Values.removeNodeLocalDNS }}{{ $args = append $args "--remove-nodelocaldns" }}{{ end }}
  {{- if .Values.takeClusterIP }}
    {{- $args = concat $args (list "--take-service" (printf "%s/%s" .Values.namespace $service)) }}
  {{- end }}
{{- else if or .Values.takeClusterIP .Values.listen .Values.removeNodeLocalDNS .Values.teardown }}
  {{- fail "takeClusterIP, listen, removeNodeLocalDNS and teardown need network: host" }}
{{- else }}
  {{- $args = concat $args (list "--listen" "$(POD_IPS)" "--supervise") }}
  {{- $args = concat $args (list "--redirected-service" (printf "%s/%s" .Values.namespace $service)) }}
{{- end }}
{{- if has (toString .Values.watch) (list "headless" "services") }}{{ $args = concat $args (list "--watch" .Values.watch) }}{{ end }}
{{- with .Values.listSpread }}{{ $args = concat $args (list "--list-spread" (toString .)) }}{{ end }}
{{- if .Values.watchPods }}{{ $args = concat $args (list "--watch-pods" "$(NODE_NAME)") }}{{ end }}
{{- with .Values.apiServer }}{{ $args = concat $args (list "--api-server" .) }}{{ end }}
{{- range $key, $value := .Values.settings }}
  {{- with $flag := include "nodens.startupFlag" (list $ $key) }}
    {{- range kindIs "slice" $value | ternary $value (list $value) }}
      {{- if not (kindIs "invalid" .) }}{{ $args = concat $args (list $flag (toJson . | trimAll "\"")) }}{{ end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toYaml (concat $args .Values.extraArgs) }}
{{- end }}

{{/* What those flags refer to. */}}
{{- define "nodens.env" -}}
- {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
- {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
{{- if ne .Values.network "host" }}
- {name: POD_IPS, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}
{{- end }}
{{- /* Kubernetes 1.35 copies this label from the node. Where it is empty, the slices tell. */}}
- {name: NODE_ZONE, valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}}
{{- with .Values.extraEnv }}{{ toYaml . | nindent 0 }}{{ end }}
{{- end }}

{{/* Leaves out the nodes on which a DaemonSet's pod would stay Pending for ever. */}}
{{- define "nodens.realNodes" -}}
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
    - matchExpressions:
      - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
      - {key: type, operator: NotIn, values: [virtual-kubelet]}
{{- end }}

{{- define "nodens.affinity" -}}
{{- if .Values.affinity }}{{ toYaml .Values.affinity }}{{ else }}{{ include "nodens.realNodes" . }}{{ end }}
{{- end }}

{{/*
The affinity of a hook's Job, or nothing where no node could run one. That is so under `helm template`, whose
output kubectl would apply as it stands. The agents' tolerations would let a Job wait on a node that is down.
*/}}
{{- define "nodens.hookAffinity" -}}
{{- $selector := .Values.teardown | ternary (dict "kubernetes.io/os" "linux") .Values.nodeSelector }}
{{- $runnable := false }}
{{- $notDown := list }}
{{- range $node := (lookup "v1" "Node" "" "").items }}
  {{- $ready := false }}
  {{- range $node.status.conditions }}{{ if and (eq .type "Ready") (eq .status "True") }}{{ $ready = true }}{{ end }}{{ end }}
  {{- $chosen := true }}
  {{- range $label, $value := $selector }}
    {{- if ne (dig "metadata" "labels" $label "" $node) $value }}{{ $chosen = false }}{{ end }}
  {{- end }}
  {{- if and $chosen $ready }}{{ $runnable = true }}
  {{- else if $chosen }}{{ $notDown = append $notDown (dict "key" "metadata.name" "operator" "NotIn" "values" (list $node.metadata.name)) }}
  {{- end }}
{{- end }}
{{- if $runnable }}
  {{- $affinity := include (.Values.teardown | ternary "nodens.realNodes" "nodens.affinity") . | fromYaml }}
  {{- with $notDown }}
    {{- $preferred := list (dict "weight" 100 "preference" (dict "matchFields" .)) }}
    {{- $affinity = mergeOverwrite $affinity (dict "nodeAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" $preferred)) }}
  {{- end }}
  {{- toYaml $affinity }}
{{- end }}
{{- end }}

{{/* Given the chart, a name, the hooks and a weight: the metadata of a hook's object. A Job that fails stays for its log. */}}
{{- define "nodens.hookMetadata" -}}
{{- $chart := first . -}}
name: {{ index . 1 }}
labels: {{- include "nodens.labelsWith" (list $chart (index . 1) dict) | nindent 2 }}
annotations:
  helm.sh/hook: {{ index . 2 }}
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  helm.sh/hook-output-log-policy: hook-failed
{{- end }}

{{/* Given the chart, a name and any service account: a hook's Job, up to its container's arguments. It needs no DNS. */}}
{{- define "nodens.hookJob" -}}
{{- $chart := first . }}
{{- $values := $chart.Values -}}
backoffLimit: 0
ttlSecondsAfterFinished: 3600
template:
  metadata:
    labels: {{- include "nodens.labelsWith" (list $chart (index . 1) $values.podLabels) | nindent 6 }}
  spec:
    restartPolicy: Never
    {{- with last . }}
    serviceAccountName: {{ . }}
    {{- else }}
    automountServiceAccountToken: false
    {{- end }}
    hostNetwork: {{ eq $values.network "host" }}
    dnsPolicy: Default
    tolerations: {{- $values.teardown | ternary (list (dict "operator" "Exists")) $values.tolerations | toYaml | nindent 6 }}
    nodeSelector: {{- $values.teardown | ternary (dict "kubernetes.io/os" "linux") $values.nodeSelector | toYaml | nindent 6 }}
    affinity: {{- include "nodens.hookAffinity" $chart | nindent 6 }}
    imagePullSecrets: {{- toYaml $values.imagePullSecrets | nindent 6 }}
    securityContext:
      seccompProfile: {type: RuntimeDefault}
    containers:
    - name: nodens
      {{- include "nodens.image" $chart | nindent 6 }}
      securityContext: {{- include "nodens.unprivileged" $chart | nindent 8 }}
      resources: {{- toYaml $values.resources | nindent 8 }}
      terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
