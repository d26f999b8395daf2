{{- $maps := list "nodens" }}
{{- range include "nodens.corefileFolders" . | fromJson }}{{ range . }}{{ $maps = append $maps .configMap.name }}{{ end }}{{ end -}}
# All that `nodens status` and `nodens history` need. The chart binds these two roles to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodens-viewer
  namespace: {{ .Values.namespace }}
  labels: {{- include "nodens.labels" . | nindent 4 }}
rules:
- {apiGroups: [""], resources: [pods], verbs: [get, list]}
- {apiGroups: [""], resources: [pods/log, pods/proxy], verbs: [get]}
- {apiGroups: [""], resources: [configmaps], resourceNames: {{ uniq $maps | toJson }}, verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodens-viewer
  labels: {{- include "nodens.labels" . | nindent 4 }}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [list]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [nodens], verbs: [get]}
