{{- if and .Values.teardownNodes (not .Values.teardown) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodens-teardown
  namespace: {{ .Values.namespace }}
  labels: {{- include "nodens.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: nodens-teardown}
  template:
    metadata:
      labels: {{- include "nodens.labelsWith" (list . "nodens-teardown" .Values.podLabels) | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      hostNetwork: true
      dnsPolicy: Default
      tolerations: [{operator: Exists}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            # A named node, for as long as it lacks one of the agents' labels.
            {{- range $node := .Values.teardownNodes }}
            {{- range $label, $value := $.Values.nodeSelector }}
            - matchFields: [{key: metadata.name, operator: In, values: [{{ quote $node }}]}]
              matchExpressions: [{key: {{ quote $label }}, operator: NotIn, values: [{{ quote $value }}]}]
            {{- else }}{{ fail "teardownNodes cleans nodes outside nodeSelector, which is empty" }}
            {{- end }}
            {{- end }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: nodens
        {{- include "nodens.image" . | nindent 8 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          runAsUser: 0
          capabilities: {drop: [ALL], add: [NET_ADMIN]}
        resources: {{- toYaml .Values.resources | nindent 10 }}
        args: [teardown, --stay]
{{- end }}
