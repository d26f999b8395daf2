{{- /*
Runs `nodens check-config` before Helm changes anything. It is left out where no node could run it, and so
under `helm template`, whose output kubectl would apply as it stands.
*/}}
{{- if and (ne (toString .Values.checkSettings) "false") (not .Values.teardown) }}
{{- $runnable := false }}
{{- $notDown := list }}
{{- range $node := (lookup "v1" "Node" "" "").items }}
  {{- $ready := false }}
  {{- range $node.status.conditions }}{{ if and (eq .type "Ready") (eq .status "True") }}{{ $ready = true }}{{ end }}{{ end }}
  {{- $chosen := true }}
  {{- range $label, $value := $.Values.nodeSelector }}
    {{- if ne (dig "metadata" "labels" $label "" $node) $value }}{{ $chosen = false }}{{ end }}
  {{- end }}
  {{- if and $chosen $ready }}{{ $runnable = true }}
  {{- else if $chosen }}{{ $notDown = append $notDown (dict "key" "metadata.name" "operator" "NotIn" "values" (list $node.metadata.name)) }}
  {{- end }}
{{- end }}
{{- if $runnable }}
{{- /* The agents' tolerations would let it wait on a node that is down. */}}
{{- $affinity := include "nodens.affinity" . | fromYaml }}
{{- with $notDown }}
  {{- $preferred := list (dict "weight" 100 "preference" (dict "matchFields" .)) }}
  {{- $affinity = mergeOverwrite $affinity (dict "nodeAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" $preferred)) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodens-check-settings
  namespace: {{ .Values.namespace }}
  labels: {{- include "nodens.labelsWith" (list . "nodens-check-settings" dict) | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data: {{- include "nodens.files" . | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: nodens-check-settings
  namespace: {{ .Values.namespace }}
  labels: {{- include "nodens.labelsWith" (list . "nodens-check-settings" dict) | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  # A failed one stays for its log.
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {{- include "nodens.labelsWith" (list . "nodens-check-settings" .Values.podLabels) | nindent 8 }}
    spec:
      restartPolicy: Never
      # It needs neither the API nor the cluster's DNS, and on the host's network no network plugin.
      automountServiceAccountToken: false
      hostNetwork: {{ eq .Values.network "host" }}
      dnsPolicy: Default
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      affinity: {{- toYaml $affinity | nindent 8 }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: check-config
        {{- include "nodens.image" . | nindent 8 }}
        securityContext: {{- include "nodens.unprivileged" . | nindent 10 }}
        resources: {{- toYaml .Values.resources | nindent 10 }}
        args:
        - check-config
        {{- include "nodens.flags" . | nindent 8 }}
        env: {{- include "nodens.env" . | nindent 8 }}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: settings, mountPath: /etc/nodens, readOnly: true}
        {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
      volumes:
      - {name: settings, configMap: {name: nodens-check-settings}}
      {{- with .Values.extraVolumes }}{{ toYaml . | nindent 6 }}{{ end }}
{{- end }}
{{- end }}
