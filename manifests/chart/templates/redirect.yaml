{{- if eq (include "nodens.redirect" .) "chart" }}
{{- $ports := include "nodens.portNames" . | fromJson -}}
# Cilium sends the DNS Service's queries to the agent on the same node while that is ready, and else to the DNS pods.
apiVersion: cilium.io/v2
kind: CiliumLocalRedirectPolicy
metadata:
  name: nodens
  namespace: {{ .Values.namespace }}
  labels: {{- include "nodens.labels" . | nindent 4 }}
spec:
  redirectFrontend:
    serviceMatcher: {serviceName: {{ include "nodens.dnsServiceName" . }}, namespace: {{ .Values.namespace }}}
  redirectBackend:
    localEndpointSelector:
      matchLabels: {{- include "nodens.selector" . | nindent 8 }}
    toPorts:
    - {name: {{ $ports.udp }}, port: "53", protocol: UDP}
    - {name: {{ $ports.tcp }}, port: "53", protocol: TCP}
{{- end }}
