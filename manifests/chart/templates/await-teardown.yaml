{{- /* Helm waits for a hook even without --wait, so it returns only once every node is clean. */}}
{{- if and .Values.teardown (include "nodens.hookAffinity" .) }}
{{- $name := "nodens-await-teardown" }}
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Values.namespace }}
  {{- include "nodens.hookMetadata" (list . $name "post-install,post-upgrade" 0) | nindent 2 }}
spec: {{- include "nodens.hookJob" (list . $name (include "nodens.serviceAccount" .)) | nindent 2 }}
        args: [await-teardown, {{ .Values.namespace }}]
{{- end }}
