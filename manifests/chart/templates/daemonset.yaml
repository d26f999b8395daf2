{{- $host := eq .Values.network "host" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodens
  namespace: {{ .Values.namespace }}
  labels: {{- include "nodens.labels" . | nindent 4 }}
  {{- include "nodens.keep" . }}
spec:
  selector:
    matchLabels: {{- include "nodens.selector" . | nindent 6 }}
  minReadySeconds: {{ .Values.rollout.minReadySeconds }}
  updateStrategy:
    type: RollingUpdate
    {{- if .Values.teardown }}
    # The agent must be gone first, or it would repair what is removed.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ toJson .Values.rollout.maxSurge }}}
    {{- else }}
    rollingUpdate: {maxSurge: {{ toJson .Values.rollout.maxSurge }}, maxUnavailable: 0}
    {{- end }}
  template:
    metadata:
      labels:
        {{- include "nodens.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        kubectl.kubernetes.io/default-container: nodens
        {{- if and .Values.metrics.annotations (not .Values.teardown) }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.metrics.port | quote }}
        {{- end }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: nodens
      priorityClassName: {{ .Values.priorityClassName | quote }}
      hostNetwork: {{ $host }}
      # The node's resolvers are the upstreams.
      dnsPolicy: Default
      terminationGracePeriodSeconds: 10
      {{- if .Values.teardown }}
      # Every node, since one that is not chosen any more may once have had an agent.
      tolerations: [{operator: Exists}]
      nodeSelector: {kubernetes.io/os: linux}
      {{- else }}
      tolerations: {{- toYaml .Values.tolerations | nindent 6 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 6 }}
      {{- end }}
      securityContext:
        seccompProfile: {type: RuntimeDefault}
        {{- if not $host }}
        sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "53"}]
        {{- end }}
      containers:
      - name: nodens
        {{- include "nodens.image" . | nindent 8 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          {{- if $host }}
          # Added capabilities reach no other user than root.
          runAsUser: 0
          capabilities: {drop: [ALL], add: [NET_ADMIN, NET_BIND_SERVICE]}
          {{- else }}
          runAsNonRoot: true
          runAsUser: 65532
          capabilities: {drop: [ALL]}
          {{- end }}
        resources: {{- toYaml .Values.resources | nindent 10 }}
        {{- $flags := include "nodens.flags" . }}
        {{- if .Values.teardown }}
        args: [teardown, --stay]
        {{- else }}
        args:
        - serve
        {{- $flags | nindent 8 }}
        env: {{- include "nodens.env" . | nindent 8 }}
        {{- if $host }}
        # There are no ports: on the host's network they would keep a surge pod Pending.
        {{- else }}
        ports:
        - {name: dns, containerPort: 53, protocol: UDP}
        - {name: dns-tcp, containerPort: 53, protocol: TCP}
        {{- end }}
        # Not HTTP: the old pod shares the port, and could answer for a broken new one.
        readinessProbe:
          exec: {command: [nodens, probe, ready]}
          periodSeconds: 5
          timeoutSeconds: 3
        # For a process that is frozen as a whole. It would not hear SIGTERM either.
        livenessProbe:
          exec: {command: [nodens, probe, live]}
          periodSeconds: 5
          timeoutSeconds: 3
          terminationGracePeriodSeconds: 1
        volumeMounts:
        - {name: run, mountPath: /run/nodens}
        - {name: settings, mountPath: /etc/nodens, readOnly: true}
        {{- if .Values.kubeDnsConfigMap }}
        - {name: kube-dns, mountPath: /etc/kube-dns, readOnly: true}
        {{- end }}
      volumes:
      - {name: settings, configMap: {name: nodens}}
      {{- with .Values.kubeDnsConfigMap }}
      - {name: kube-dns, configMap: {name: {{ quote . }}, optional: true}}
      {{- end }}
      - {name: run, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        {{- end }}
