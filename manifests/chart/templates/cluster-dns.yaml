{{- $found := (include "nodens.dnsService" . | fromJson).spec | default dict }}
{{- $ports := dict "udp" "dns" "tcp" "dns-tcp" }}
{{- range $found.ports }}
  {{- if eq (int .port) 53 }}{{ $_ := set $ports (lower .protocol) .targetPort }}{{ end }}
{{- end }}
{{- $ports = merge (deepCopy .Values.clusterDns.targetPorts) $ports -}}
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
  selector: {{- .Values.clusterDns.selector | default $found.selector | default (dict "k8s-app" "kube-dns") | toYaml | nindent 4 }}
  ports:
  - {name: dns, port: 53, protocol: UDP, targetPort: {{ toJson $ports.udp }}}
  - {name: dns-tcp, port: 53, protocol: TCP, targetPort: {{ toJson $ports.tcp }}}
  - {name: fail-open, port: 5300, protocol: UDP, targetPort: {{ toJson $ports.udp }}}
  - {name: fail-open-tcp, port: 5300, protocol: TCP, targetPort: {{ toJson $ports.tcp }}}
