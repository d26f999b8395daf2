{{- $flow := .Values.flowSchema | default dict }}
{{- if and $flow.enabled (semverCompare ">=1.29-0" .Capabilities.KubeVersion.Version) -}}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: nodens
  labels: {{- include "nodens.labels" . | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ $flow.shares }}
    # Never take seats that other levels have lent: the scheduler's level lends half of its own.
    borrowingLimitPercent: 0
    # When a queue is full they get 429, and back off.
    limitResponse:
      type: Queue
      queuing: {queues: 64, handSize: 2, queueLengthLimit: 500}
{{- /* Each schema is a flow with its own queues, so that resuming a watch does not wait behind full lists. */}}
{{- range $full := list true false }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ ternary "nodens-full-lists" "nodens" $full }}
  labels: {{- include "nodens.labels" $ | nindent 4 }}
spec:
  # Before kube-system-service-accounts (900), which leads to the scheduler's level, workload-high.
  matchingPrecedence: {{ ternary 849 850 $full }}
  priorityLevelConfiguration: {name: nodens}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {name: {{ include "nodens.serviceAccount" $ }}, namespace: {{ $.Values.namespace }}}
    resourceRules:
    {{- if $full }}
    - {apiGroups: ["*"], resources: [services, endpointslices], verbs: [list], clusterScope: true}
    {{- else }}
    - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], clusterScope: true, namespaces: ["*"]}
    {{- end }}
{{- end }}
{{- end }}
