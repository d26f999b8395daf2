{{- if dig "serviceAccount" "create" true .Values.AsMap }}
{{- $kept := (include "nodens.keep" . | fromYaml).annotations | default dict -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "nodens.serviceAccount" . }}
  namespace: {{ .Values.namespace }}
  labels: {{- include "nodens.labels" . | nindent 4 }}
  annotations: {{- merge $kept (dig "serviceAccount" "annotations" dict .Values.AsMap) | toYaml | nindent 4 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodens
  labels: {{- include "nodens.labels" . | nindent 4 }}
  {{- include "nodens.keep" . }}
rules:
- apiGroups: [""]
  resources: [services, namespaces{{ if .Values.watchPods }}, pods{{ end }}]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
{{- if not (has (include "nodens.valueOf" (list . "multicluster") | lower) (list "" "off" "no" "false")) }}
- apiGroups: [multicluster.x-k8s.io]
  resources: [serviceimports]
  verbs: [list, watch]
{{- end }}
{{- if eq (include "nodens.valueOf" (list . "same-zone") | lower) "prefer" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get]
{{- end }}
{{- if .Values.teardown }}
- apiGroups: [apps]
  resources: [daemonsets]
  resourceNames: [nodens]
  verbs: [get]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodens
  labels: {{- include "nodens.labels" . | nindent 4 }}
  {{- include "nodens.keep" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodens}
subjects:
- {kind: ServiceAccount, name: {{ include "nodens.serviceAccount" . }}, namespace: {{ .Values.namespace }}}
