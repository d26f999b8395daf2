{{- $found := (include "nodens.dnsService" . | fromJson).spec | default dict }}
{{- $ports := dict "udp" "dns" "tcp" "dns-tcp" }}
{{- range $found.ports }}
  {{- if eq (int .port) 53 }}{{ $_ := set $ports (lower .protocol) .targetPort }}{{ end }}
{{- end }}
{{- $ports = merge (deepCopy .Values.clusterDns.targetPorts) $ports }}
{{- $selector := include "nodens.dnsSelector" . | fromJson }}
{{- $own := include "nodens.labelsWith" (list . "nodens" .Values.podLabels) | fromYaml }}
{{- range list $selector ($found.selector | default $selector) }}
  {{- if eq (merge (deepCopy .) $own | toJson) (toJson $own) }}
    {{- fail (printf "podLabels and commonLabels would give the agents the labels %s, and so put them behind the DNS Service" (toJson .)) }}
  {{- end }}
{{- end }}
{{- /* Only where Helm can see that the DNS Service is elsewhere. */}}
{{- if and (not $found) (not .Values.teardown) (lookup "v1" "Namespace" "" "kube-system") (ne .Values.namespace "kube-system") }}
  {{- $hasPods := false }}
  {{- range (lookup "v1" "Pod" .Values.namespace "").items }}
    {{- $labels := .metadata.labels | default dict }}
    {{- if eq (merge (deepCopy $selector) $labels | toJson) (toJson $labels) }}{{ $hasPods = true }}{{ end }}
  {{- end }}
  {{- if not $hasPods }}{{ fail (printf "the cluster's DNS is not in the namespace %s, so the agents could neither ask it nor fail open; the value namespace must be that of the DNS pods" .Values.namespace) }}{{ end }}
{{- end -}}
# A second way to the cluster's DNS pods, which is never intercepted. The agent asks port 53; while
# it is away, the kernel sends its queries to port 5300.
apiVersion: v1
kind: Service
metadata:
  name: nodens-cluster-dns
  namespace: {{ .Values.namespace }}
  labels: {{- include "nodens.labels" . | nindent 4 }}
  {{- include "nodens.keep" . }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
  - {name: dns, port: 53, protocol: UDP, targetPort: {{ toJson $ports.udp }}}
  - {name: dns-tcp, port: 53, protocol: TCP, targetPort: {{ toJson $ports.tcp }}}
  - {name: fail-open, port: 5300, protocol: UDP, targetPort: {{ toJson $ports.udp }}}
  - {name: fail-open-tcp, port: 5300, protocol: TCP, targetPort: {{ toJson $ports.tcp }}}
