{{- /* Runs `nodens check-config` before Helm changes anything. */}}
{{- if and (ne (toString .Values.checkSettings) "false") (not .Values.teardown) (include "nodens.hookAffinity" .) }}
{{- $name := "nodens-check-settings" }}
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ .Values.namespace }}
  {{- include "nodens.hookMetadata" (list . $name "pre-install,pre-upgrade" -1) | nindent 2 }}
data: {{- include "nodens.files" . | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Values.namespace }}
  {{- include "nodens.hookMetadata" (list . $name "pre-install,pre-upgrade" 0) | nindent 2 }}
spec: {{- include "nodens.hookJob" (list . $name "") | nindent 2 }}
        args:
        - check-config
        {{- include "nodens.flags" . | nindent 8 }}
        env: {{- include "nodens.env" . | nindent 8 }}
        volumeMounts:
        - {name: settings, mountPath: /etc/nodens, readOnly: true}
        {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
      volumes:
      - {name: settings, configMap: {name: {{ $name }}}}
      {{- with .Values.extraVolumes }}{{ toYaml . | nindent 6 }}{{ end }}
{{- end }}
