{{- /* Runs the test of network policies from `nodens preflight` before Helm changes anything. */}}
{{- if and (not .Values.acceptPolicyHarm) (not .Values.teardown) (include "nodens.hookAffinity" .) }}
{{- $groups := list }}
{{- $hasAny := (lookup "networking.k8s.io/v1" "NetworkPolicy" "" "").items | empty | not }}
{{- range .Capabilities.APIVersions }}
  {{- if regexMatch "/(.*NetworkPolicy|.*NetworkSet|EgressFirewall|SecurityGroupPolicy)$|nsx.*/SecurityPolicy$" . }}
    {{- $groups = append $groups (splitList "/" . | first) }}
  {{- end }}
{{- end }}
{{- $groups = without (uniq $groups) "networking.k8s.io" "extensions" | sortAlpha }}
{{- if or $hasAny $groups }}
{{- $name := "nodens-check-policies" }}
{{- $metadata := include "nodens.hookMetadata" (list . $name "pre-install,pre-upgrade" -1) | replace "hook-succeeded" "hook-succeeded,hook-failed" }}
{{- $values := pick .Values.AsMap "namespace" "network" "listen" "takeClusterIP" "serviceAccount" }}
{{- $_ := set $values "podLabels" (include "nodens.labelsWith" (list . "nodens" .Values.podLabels) | fromYaml) }}
{{- $_ := set $values "clusterDns" (dict "portNames" (include "nodens.portNames" . | fromJson)) }}
{{- $_ := set $values "redirect" (include "nodens.redirect" . | empty | not) }}
{{- $_ := set $values "searchShortcut" (has (include "nodens.valueOf" (list . "search-shortcut") | lower) (list "on" "yes" "true")) }}
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ .Values.namespace }}
  {{- $metadata | nindent 2 }}
data:
  values.json: {{ toJson $values | quote }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Values.namespace }}
  {{- $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- $metadata | nindent 2 }}
rules:
- {apiGroups: [""], resources: [nodes, namespaces, pods, services], verbs: [list]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [cilium-config], verbs: [get]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
{{- with $groups }}
- {apiGroups: {{ toJson . }}, resources: ["*"], verbs: [list]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Values.namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Values.namespace }}
  {{- include "nodens.hookMetadata" (list . $name "pre-install,pre-upgrade" 1) | nindent 2 }}
spec: {{- include "nodens.hookJob" (list . $name $name) | nindent 2 }}
        args: [preflight, --check-values, /etc/nodens/values.json]
        volumeMounts:
        - {name: values, mountPath: /etc/nodens, readOnly: true}
      volumes:
      - {name: values, configMap: {name: {{ $name }}}}
{{- end }}
{{- end }}
