# The chart fills in the metrics' prefix and the address of the guide. With the prefix coredns, CoreDNS's own
# pods have some of these metrics too; only an agent has those that each rule ends with. The first names its node, and an agent of 0.3.0 has only the second.
groups:
- name: nodens
  rules:
  - alert: NodensErrors
    expr: (sum by (instance) (rate(nodens_dns_responses_total{rcode="SERVFAIL"}[5m])) / sum by (instance) (rate(nodens_dns_responses_total[5m])) > 0.03) * on (instance) group_left (node) topk by (instance) (1, max by (instance, node) (nodens_agent_info) or on (instance) group by (instance, node) (nodens_index_synced))
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.node }}: Over 3% of replies are SERVFAIL."
      description: "`nodens tail --node {{ $labels.node }} --rcode servfail` shows the names and the reasons."
      runbook_url: "docs/troubleshooting.md#errors"
  - alert: NodensSlow
    expr: (histogram_quantile(0.99, sum by (instance, le) (rate(nodens_dns_request_duration_seconds_bucket[5m]))) > 1) * on (instance) group_left (node) topk by (instance) (1, max by (instance, node) (nodens_agent_info) or on (instance) group by (instance, node) (nodens_index_synced))
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.node }}: The 99th percentile of replies is over a second."
      description: "`nodens tail --node {{ $labels.node }} --slower-than 500ms` shows the names; an upstream is the usual cause."
      runbook_url: "docs/troubleshooting.md#latency"
  - alert: NodensWatchStale
    expr: (max by (instance) (nodens_kubernetes_watch_age_seconds{resource!="pods"}) > 180) * on (instance) group_left (node) topk by (instance) (1, max by (instance, node) (nodens_agent_info) or on (instance) group by (instance, node) (nodens_index_synced))
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.node }}: The API has been silent for over three minutes."
      description: "Cluster names may be out of date on this node. `nodens status` gives the cause."
      runbook_url: "docs/troubleshooting.md#a-stale-watch"
  - alert: NodensUpstreamsDown
    expr: (min by (instance) (max by (instance, zone) (nodens_forward_upstream_up)) == 0) * on (instance) group_left (node) topk by (instance) (1, max by (instance, node) (nodens_agent_info) or on (instance) group by (instance, node) (nodens_index_synced))
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.node }}: Every upstream of a route is down."
      description: "`nodens status` gives each upstream's fault."
      runbook_url: "docs/troubleshooting.md#upstreams-down"
  - alert: NodensReloadFailed
    expr: (min by (instance) (nodens_reload_ok) == 0) * on (instance) group_left (node) topk by (instance) (1, max by (instance, node) (nodens_agent_info) or on (instance) group by (instance, node) (nodens_index_synced))
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.node }}: New settings were refused."
      description: "The last good settings still serve. `nodens status` gives the file, the line and the cause."
      runbook_url: "docs/troubleshooting.md#a-failed-reload"
  - alert: NodensLimitReached
    expr: (sum by (instance) (rate(nodens_forward_max_concurrent_rejects_total[5m])) + sum by (instance) (rate(nodens_tcp_connection_rejects_total[5m])) > 0) * on (instance) group_left (node) topk by (instance) (1, max by (instance, node) (nodens_agent_info) or on (instance) group by (instance, node) (nodens_index_synced))
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.node }}: Queries or connections are turned away."
      description: "`nodens top --node {{ $labels.node }}` shows the pod that floods."
      runbook_url: "docs/troubleshooting.md#limits-reached"
  - alert: NodensWaitsForCpu
    expr: (max by (instance) (rate(nodens_cpu_wait_seconds_total{thread!="watch"}[5m])) > 0.25) * on (instance) group_left (node) topk by (instance) (1, max by (instance, node) (nodens_agent_info) or on (instance) group by (instance, node) (nodens_index_synced))
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.node }}: Answers wait for a core on a full node."
      description: "Raise the chart's `resources.requests.cpu`, and set no CPU limit."
      runbook_url: "docs/troubleshooting.md#waiting-for-a-cpu"
  - alert: NodensNoFailOpen
    expr: (min by (instance) (nodens_node_fail_open) == 0) * on (instance) group_left (node) topk by (instance) (1, max by (instance, node) (nodens_agent_info) or on (instance) group by (instance, node) (nodens_index_synced))
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.node }}: This node would lose DNS if the agent died."
      description: "`nodens status` gives the cause."
      runbook_url: "docs/troubleshooting.md#fail-open-not-in-place"
  # While an agent is down it has no metrics, so it is known by those that it had, or by its pod's name.
  - alert: NodensCrashing
    expr: |-
      (
        max by (instance) (avg_over_time(up[15m]) < 0.5 and up)
        or max by (instance) (changes(process_start_time_seconds[15m]) > 3 and up)
        or max by (instance) (changes(process_start_time_seconds[1h]) > 5 and up)
      )
      * on (instance) group_left (node) topk by (instance) (1,
        max by (instance, node) (last_over_time(nodens_agent_info[6h]))
        or on (instance) group by (instance, node) (up{pod=~"nodens-[a-z0-9]{5}"})
      )
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.node }}: The agent keeps crashing, or cannot be scraped."
      description: "`nodens status` gives its restarts and its last error."
      runbook_url: "docs/troubleshooting.md#a-crashing-agent"
  # This one needs kube-state-metrics. It is silent while the DaemonSet has all that it wants, as in a canary.
  - alert: NodensNoAgent
    expr: |-
      max by (node) (kube_node_status_condition{condition="Ready", status="true"}) == 1
      unless on (node) kube_node_info{os_image=~"Windows.*"}
      unless on (node) (
        kube_pod_info{created_by_kind="DaemonSet", created_by_name="nodens"}
        and on (namespace, pod) kube_pod_status_ready{condition="true"} == 1
      )
      unless on () (
        kube_daemonset_status_number_ready{daemonset="nodens"}
        >= kube_daemonset_status_desired_number_scheduled{daemonset="nodens"}
      )
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.node }}: A node has no ready agent."
      description: "`nodens status` says why. Until it has one, the node's pods depend on failing open."
      runbook_url: "docs/troubleshooting.md#no-agent"
