{{- /* Only where Helm can see a cluster: kubectl would apply it from the output of `helm template`. */}}
{{- if and (not .Values.teardown) (lookup "v1" "Namespace" "" .Values.namespace) }}
{{- $servers := list }}
{{- if eq .Values.network "host" }}
  {{- $servers = .Values.listen | default (list "169.254.20.10" "fd00:169:254:20::10") }}
{{- end }}
{{- if or .Values.takeClusterIP (ne .Values.network "host") }}
  {{- $servers = concat $servers (include "nodens.dnsService" . | fromJson | dig "spec" "clusterIPs" list) }}
{{- end -}}
apiVersion: v1
kind: Pod
metadata:
  name: nodens-test
  namespace: {{ .Values.namespace }}
  labels: {{- include "nodens.labelsWith" (list . "nodens-test" dict) | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  nodeSelector: {{- toYaml .Values.nodeSelector | nindent 4 }}
  affinity: {{- include "nodens.affinity" . | nindent 4 }}
  tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
  imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 4 }}
  securityContext:
    seccompProfile: {type: RuntimeDefault}
  containers:
  - name: test
    {{- include "nodens.image" . | nindent 4 }}
    securityContext: {{- include "nodens.unprivileged" . | nindent 6 }}
    resources: {{- toYaml .Values.resources | nindent 6 }}
    {{- $fallback := eq .Values.network "host" | ternary "--fails-open" "--cluster-dns=$(NODENS_CLUSTER_DNS_SERVICE_HOST)" }}
    args: {{ concat (list "test" "--cluster-domain" .Values.clusterDomain $fallback) $servers | toJson }}
{{- end }}
