{{- $host := eq .Values.network "host" }}
{{- /* A pod keeps its annotations, so settings there change only with the pod, and survive a reboot. */}}
{{- $inPod := and .Values.rollout.settings (not .Values.teardown) }}
{{- $files := include "nodens.files" . | fromYaml }}
{{- if and $inPod (gt (len (toJson $files)) 250000) }}{{ fail "with rollout.settings, settings and files may have 250 kB in all" }}{{ end }}
{{- $corefileFolders := include "nodens.corefileFolders" . | fromJson }}
{{- $podSecurity := dict "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- $security := include "nodens.unprivileged" . | fromYaml }}
{{- if $host }}
  {{- /* Added capabilities reach no other user than root. The supervisor needs the last three to run the server as another. */}}
  {{- $security = set (omit $security "runAsNonRoot") "runAsUser" 0 }}
  {{- $_ := set $security.capabilities "add" (list "NET_ADMIN" "NET_BIND_SERVICE" "SETUID" "SETGID" "KILL") }}
{{- else }}
  {{- $_ := set $podSecurity "sysctls" (list (dict "name" "net.ipv4.ip_unprivileged_port_start" "value" "53")) }}
{{- end }}
{{- if ne .Release.Namespace "default" }}{{ with include "nodens.namespaceWarning" . }}
# {{ . }}
{{- end }}{{ end }}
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
    {{- if .Values.teardown }}
    type: RollingUpdate
    # The agent must be gone first, or it would repair what is removed.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ toJson .Values.rollout.maxSurge }}}
    {{- else if .Values.updateStrategy }}{{ toYaml .Values.updateStrategy | nindent 4 }}
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: {{ if $inPod }}1{{ else }}{{ toJson .Values.rollout.maxSurge }}{{ end }}, maxUnavailable: 0}
    {{- end }}
  template:
    metadata:
      labels: {{- include "nodens.labelsWith" (list . "nodens" .Values.podLabels) | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: nodens
        {{- if and .Values.metrics.annotations (not .Values.teardown) }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.metrics.port | quote }}
        {{- end }}
        {{- if $inPod }}{{ range $index, $name := keys $files | sortAlpha }}
        nodens-file-{{ $index }}: {{ get $files $name | toJson }}
        {{- end }}{{ end }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "nodens.serviceAccount" . }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      hostNetwork: {{ $host }}
      # The node's resolvers are the upstreams.
      dnsPolicy: Default
      terminationGracePeriodSeconds: 10
      {{- if .Values.teardown }}
      # Every node, since one that is not chosen any more may once have had an agent.
      tolerations: [{operator: Exists}]
      nodeSelector: {kubernetes.io/os: linux}
      affinity: {{- include "nodens.realNodes" . | nindent 8 }}
      {{- else }}
      tolerations: {{- toYaml .Values.tolerations | nindent 6 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      affinity: {{- include "nodens.affinity" . | nindent 8 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 6 }}
      {{- end }}
      securityContext: {{- include "nodens.overlaid" (list $podSecurity .Values.podSecurityContext) | nindent 8 }}
      {{- if .Values.teardown }}
      # So the pod is ready only once the node is clean.
      initContainers:
      - name: teardown
        {{- include "nodens.image" . | nindent 8 }}
        securityContext: {{- include "nodens.overlaid" (list $security .Values.securityContext) | nindent 10 }}
        resources: {{- toYaml .Values.resources | nindent 10 }}
        args: [teardown]
      {{- end }}
      containers:
      - name: nodens
        {{- include "nodens.image" . | nindent 8 }}
        securityContext: {{- include "nodens.overlaid" (list $security .Values.securityContext) | nindent 10 }}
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
        {{- $ports := include "nodens.portNames" . | fromJson }}
        ports:
        - {name: {{ $ports.udp }}, containerPort: 53, protocol: UDP}
        - {name: {{ $ports.tcp }}, containerPort: 53, protocol: TCP}
        {{- end }}
        readinessProbe:
          {{- if or $host .Values.metrics.address }}
          # Not HTTP: the old pod shares the port, and could answer for a broken new one.
          exec: {command: [nodens, probe, ready]}
          {{- else }}
          httpGet: {path: /readyz, port: {{ .Values.metrics.port }}}
          {{- end }}
          {{- if $host }}
          periodSeconds: 5
          {{- else }}
          # An agent that stops serves on for 5 s. The redirect must have left it by then.
          periodSeconds: 1
          failureThreshold: 2
          {{- end }}
          timeoutSeconds: 3
        # For a pod that is frozen as a whole. It would not hear SIGTERM either.
        livenessProbe:
          exec: {command: [nodens, probe, live]}
          periodSeconds: 5
          timeoutSeconds: 3
          terminationGracePeriodSeconds: 1
        volumeMounts:
        - {name: run, mountPath: /run/nodens}
        - {name: settings, mountPath: /etc/nodens, readOnly: true}
        {{- range $index, $path := keys $corefileFolders | sortAlpha }}
        - {name: nodens-corefile-{{ $index }}, mountPath: {{ quote $path }}, readOnly: true}
        {{- end }}
        {{- if include "nodens.kubeDnsConfigMap" . }}
        - {name: kube-dns, mountPath: /etc/kube-dns, readOnly: true}
        {{- end }}
        {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
      volumes:
      {{- if $inPod }}
      - name: settings
        downwardAPI:
          items:
          {{- range $index, $name := keys $files | sortAlpha }}
          - {path: {{ quote $name }}, fieldRef: {fieldPath: "metadata.annotations['nodens-file-{{ $index }}']"}}
          {{- end }}
      {{- else }}
      - {name: settings, configMap: {name: nodens}}
      {{- end }}
      {{- range $index, $path := keys $corefileFolders | sortAlpha }}
      - name: nodens-corefile-{{ $index }}
        projected:
          sources: {{- get $corefileFolders $path | toYaml | nindent 10 }}
      {{- end }}
      {{- with include "nodens.kubeDnsConfigMap" . }}
      - {name: kube-dns, configMap: {name: {{ quote . }}, optional: true}}
      {{- end }}
      - {name: run, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
      {{- with .Values.extraVolumes }}{{ toYaml . | nindent 6 }}{{ end }}
        {{- end }}
