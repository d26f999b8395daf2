# The chart fills in the metrics' prefix and the address of the guide.
groups:
- name: nodens
  rules:
  - alert: NodensErrors
    expr: sum by (instance) (rate(nodens_dns_responses_total{rcode="SERVFAIL"}[5m])) / sum by (instance) (rate(nodens_dns_responses_total[5m])) > 0.03
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "Over 3% of replies are SERVFAIL.", runbook_url: "docs/troubleshooting.md#errors"}
  - alert: NodensSlow
    expr: histogram_quantile(0.99, sum by (instance, le) (rate(nodens_dns_request_duration_seconds_bucket[5m]))) > 1
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "The 99th percentile of replies is over a second.", runbook_url: "docs/troubleshooting.md#latency"}
  - alert: NodensWatchStale
    expr: max by (instance) (nodens_kubernetes_watch_age_seconds{resource!="pods"}) > 180
    for: 2m
    labels: {severity: warning}
    annotations: {summary: "The API has been silent for over three minutes.", runbook_url: "docs/troubleshooting.md#a-stale-watch"}
  - alert: NodensUpstreamsDown
    expr: min by (instance) (max by (instance, zone) (nodens_forward_upstream_up)) == 0
    for: 5m
    labels: {severity: warning}
    annotations: {summary: "Every upstream of a route is down.", runbook_url: "docs/troubleshooting.md#upstreams-down"}
  - alert: NodensReloadFailed
    expr: min by (instance) (nodens_reload_ok) == 0
    for: 5m
    labels: {severity: warning}
    annotations: {summary: "New settings were refused.", runbook_url: "docs/troubleshooting.md#a-failed-reload"}
  - alert: NodensLimitReached
    expr: sum by (instance) (rate(nodens_forward_max_concurrent_rejects_total[5m])) + sum by (instance) (rate(nodens_tcp_connection_rejects_total[5m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "Queries or connections are turned away.", runbook_url: "docs/troubleshooting.md#limits-reached"}
  - alert: NodensNoFailOpen
    expr: min by (instance) (nodens_node_fail_open) == 0
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "This node would lose DNS if the agent died.", runbook_url: "docs/troubleshooting.md#fail-open-not-in-place"}
