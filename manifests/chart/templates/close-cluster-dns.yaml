{{- with $selectors := include "nodens.closedSelectors" . | fromJsonArray }}
{{- /* A namespace is let in if it fails one requirement of each selector. Each such choice is one peer. */}}
{{- $peers := list list }}
{{- range $selectors }}
  {{- $longer := list }}
  {{- range regexFindAll "[^,(]+(\\([^)]*\\))?" . -1 }}
    {{- $opposite := include "nodens.opposite" . | fromJson }}
    {{- range $peers }}{{ $longer = append $longer (append . $opposite | uniq) }}{{ end }}
  {{- end }}
  {{- $peers = uniq $longer }}
  {{- if gt (len $peers) 256 }}{{ fail "settings.policies: too many of the selectors have several parts for one NetworkPolicy; select by one label each, or set closeClusterDns=false and write your own" }}{{ end }}
{{- end }}
{{- $networks := $.Values.nodeNetworks | default list }}
{{- if not $networks }}
  {{- range (lookup "v1" "Node" "" "").items }}
    {{- $addresses := list }}
    {{- range .status.addresses }}{{ if eq .type "InternalIP" }}{{ $addresses = append $addresses .address }}{{ end }}{{ end }}
    {{- range $key, $value := .metadata.annotations }}
      {{- if regexMatch "^projectcalico.org/.*Addr$" $key }}{{ $addresses = append $addresses $value }}{{ end }}
      {{- if eq $key "flannel.alpha.coreos.com/backend-type" }}{{ $addresses = append $addresses "flannel" }}{{ end }}
    {{- end }}
    {{- $podNetwork := .spec.podCIDR | default "" }}
    {{- range $addresses }}
      {{- $address := eq . "flannel" | ternary (splitList "/" $podNetwork | first) . }}
      {{- if $address }}{{ $networks = append $networks (printf "%s/%d" $address (contains ":" $address | ternary 128 32)) }}{{ end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if and (not $networks) (eq $.Values.network "host") }}{{ fail "settings.policies: set nodeNetworks, since the nodes cannot be listed here, and the agents on them must be let through to CoreDNS" }}{{ end -}}
# Pods under an enforced DNS policy could otherwise ask the cluster's DNS itself, and would whenever their node fails open.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nodens-dns-policies
  namespace: {{ $.Values.namespace }}
  labels: {{- include "nodens.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{ include "nodens.dnsSelector" $ }}
  policyTypes: [Ingress]
  ingress:
  - from:
    {{- range $peers }}
    - namespaceSelector: {matchExpressions: {{ toJson . }}}
    {{- end }}
    - podSelector:
        matchLabels: {{- include "nodens.selector" $ | nindent 10 }}
    {{- range $networks }}
    - ipBlock: {cidr: {{ quote . }}}
    {{- end }}
{{- if $.Capabilities.APIVersions.Has "cilium.io/v2/CiliumNetworkPolicy" }}
---
# To Cilium, no ipBlock means a node.
apiVersion: cilium.io/v2
kind: CiliumNetworkPolicy
metadata:
  name: nodens-dns-policies
  namespace: {{ $.Values.namespace }}
  labels: {{- include "nodens.labels" $ | nindent 4 }}
spec:
  endpointSelector:
    matchLabels: {{ include "nodens.dnsSelector" $ }}
  ingress:
  - fromEntities: [host, remote-node]
{{- end }}
{{- end }}
