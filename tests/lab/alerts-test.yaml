# For `promtool test rules`. Each alert must fire for the instance "bad", and not for "good".
# Nor for "coredns", which is no agent.
rule_files: [../../manifests/chart/files/alerts.yaml]
tests:
- interval: 1m
  input_series:
  - &bad {series: 'nodens_agent_info{instance="bad",node="bad"}', values: 1x30}
  - &good {series: 'nodens_agent_info{instance="good",node="good"}', values: 1x30}
  - {series: 'nodens_dns_responses_total{instance="coredns",rcode="SERVFAIL"}', values: 0+10x30}
  - {series: 'nodens_dns_responses_total{instance="bad",rcode="SERVFAIL"}', values: 0+10x30}
  - {series: 'nodens_dns_responses_total{instance="bad",rcode="NOERROR"}', values: 0+90x30}
  - {series: 'nodens_dns_responses_total{instance="good",rcode="SERVFAIL"}', values: 0+1x30}
  - {series: 'nodens_dns_responses_total{instance="good",rcode="NOERROR"}', values: 0+99x30}
  alert_rule_test:
  - eval_time: 25m
    alertname: NodensErrors
    exp_alerts:
    - exp_labels: {instance: bad, node: bad, severity: warning}
      exp_annotations:
        summary: "bad: Over 3% of replies are SERVFAIL."
        description: "`nodens tail --node bad --rcode servfail` shows the names and the reasons."
        runbook_url: "docs/troubleshooting.md#errors"
- interval: 1m
  input_series:
  - *bad
  - *good
  - {series: 'nodens_dns_request_duration_seconds_bucket{instance="bad",le="0.512"}', values: 0+90x30}
  - {series: 'nodens_dns_request_duration_seconds_bucket{instance="bad",le="4.096"}', values: 0+100x30}
  - {series: 'nodens_dns_request_duration_seconds_bucket{instance="bad",le="+Inf"}', values: 0+100x30}
  - {series: 'nodens_dns_request_duration_seconds_bucket{instance="good",le="0.512"}', values: 0+100x30}
  - {series: 'nodens_dns_request_duration_seconds_bucket{instance="good",le="4.096"}', values: 0+100x30}
  - {series: 'nodens_dns_request_duration_seconds_bucket{instance="good",le="+Inf"}', values: 0+100x30}
  alert_rule_test:
  - eval_time: 25m
    alertname: NodensSlow
    exp_alerts:
    - exp_labels: {instance: bad, node: bad, severity: warning}
      exp_annotations:
        summary: "bad: The 99th percentile of replies is over a second."
        description: "`nodens tail --node bad --slower-than 500ms` shows the names; an upstream is the usual cause."
        runbook_url: "docs/troubleshooting.md#latency"
- interval: 1m
  input_series:
  - *bad
  - *good
  - {series: 'nodens_kubernetes_watch_age_seconds{instance="bad",resource="services"}', values: 0+60x30}
  - {series: 'nodens_kubernetes_watch_age_seconds{instance="good",resource="services"}', values: 50x30}
  alert_rule_test:
  - eval_time: 25m
    alertname: NodensWatchStale
    exp_alerts:
    - exp_labels: {instance: bad, node: bad, severity: warning}
      exp_annotations:
        summary: "bad: The API has been silent for over three minutes."
        description: "Cluster names may be out of date on this node. `nodens status` gives the cause."
        runbook_url: "docs/troubleshooting.md#a-stale-watch"
- interval: 1m
  input_series:
  - *bad
  - *good
  - {series: 'nodens_forward_upstream_up{instance="bad",zone=".",to="a"}', values: 0x30}
  - {series: 'nodens_forward_upstream_up{instance="good",zone=".",to="a"}', values: 0x30}
  - {series: 'nodens_forward_upstream_up{instance="good",zone=".",to="b"}', values: 1x30}
  alert_rule_test:
  - eval_time: 25m
    alertname: NodensUpstreamsDown
    exp_alerts:
    - exp_labels: {instance: bad, node: bad, severity: warning}
      exp_annotations:
        summary: "bad: Every upstream of a route is down."
        description: "`nodens status` gives each upstream's fault."
        runbook_url: "docs/troubleshooting.md#upstreams-down"
- interval: 1m
  input_series:
  - {series: 'nodens_index_synced{instance="bad",node="bad"}', values: 1x30}
  - *good
  - {series: 'nodens_reload_ok{instance="bad"}', values: 0x30}
  - {series: 'nodens_reload_ok{instance="good"}', values: 1x30}
  alert_rule_test:
  - eval_time: 25m
    alertname: NodensReloadFailed
    exp_alerts:
    - exp_labels: {instance: bad, node: bad, severity: warning}
      exp_annotations:
        summary: "bad: New settings were refused."
        description: "The last good settings still serve. `nodens status` gives the file, the line and the cause."
        runbook_url: "docs/troubleshooting.md#a-failed-reload"
- interval: 1m
  input_series:
  - *bad
  - *good
  - {series: 'nodens_forward_max_concurrent_rejects_total{instance="bad"}', values: 0+5x30}
  - {series: 'nodens_tcp_connection_rejects_total{instance="bad"}', values: 0x30}
  - {series: 'nodens_forward_max_concurrent_rejects_total{instance="good"}', values: 7x30}
  - {series: 'nodens_tcp_connection_rejects_total{instance="good"}', values: 0x30}
  alert_rule_test:
  - eval_time: 25m
    alertname: NodensLimitReached
    exp_alerts:
    - exp_labels: {instance: bad, node: bad, severity: warning}
      exp_annotations:
        summary: "bad: Queries or connections are turned away."
        description: "`nodens top --node bad` shows the pod that floods."
        runbook_url: "docs/troubleshooting.md#limits-reached"
- interval: 1m
  input_series:
  - *bad
  - *good
  - {series: 'nodens_cpu_wait_seconds_total{instance="bad",thread="udp"}', values: 0+30x30}
  - {series: 'nodens_cpu_wait_seconds_total{instance="good",thread="udp"}', values: 0+3x30}
  - {series: 'nodens_cpu_wait_seconds_total{instance="good",thread="watch"}', values: 0+30x30}
  alert_rule_test:
  - eval_time: 25m
    alertname: NodensWaitsForCpu
    exp_alerts:
    - exp_labels: {instance: bad, node: bad, severity: warning}
      exp_annotations:
        summary: "bad: Answers wait for a core on a full node."
        description: "Raise the chart's `resources.requests.cpu`, and set no CPU limit."
        runbook_url: "docs/troubleshooting.md#waiting-for-a-cpu"
- interval: 1m
  input_series:
  - *bad
  - *good
  - {series: 'nodens_node_fail_open{instance="bad"}', values: 0x30}
  - {series: 'nodens_node_fail_open{instance="good"}', values: 1x30}
  alert_rule_test:
  - eval_time: 25m
    alertname: NodensNoFailOpen
    exp_alerts:
    - exp_labels: {instance: bad, node: bad, severity: warning}
      exp_annotations:
        summary: "bad: This node would lose DNS if the agent died."
        description: "`nodens status` gives the cause."
        runbook_url: "docs/troubleshooting.md#fail-open-not-in-place"
- interval: 1m
  input_series:
  - {series: 'kube_node_status_condition{node="good",condition="Ready",status="true"}', values: 1x30}
  - {series: 'kube_node_status_condition{node="bad",condition="Ready",status="true"}', values: 1x30}
  - {series: 'kube_node_status_condition{node="down",condition="Ready",status="true"}', values: 0x30}
  - {series: 'kube_node_status_condition{node="windows",condition="Ready",status="true"}', values: 1x30}
  - {series: 'kube_node_info{node="windows",os_image="Windows Server 2022"}', values: 1x30}
  - {series: 'kube_pod_info{namespace="a",pod="one",node="good",created_by_kind="DaemonSet",created_by_name="nodens"}', values: 1x30}
  - {series: 'kube_pod_info{namespace="a",pod="two",node="bad",created_by_kind="DaemonSet",created_by_name="nodens"}', values: 1x30}
  - {series: 'kube_pod_status_ready{namespace="a",pod="one",condition="true"}', values: 1x30}
  - {series: 'kube_pod_status_ready{namespace="a",pod="two",condition="true"}', values: 0x30}
  - {series: 'kube_daemonset_status_number_ready{daemonset="nodens"}', values: 1x30}
  # A canary at first.
  - {series: 'kube_daemonset_status_desired_number_scheduled{daemonset="nodens"}', values: 1x15 3x15}
  alert_rule_test:
  - {eval_time: 14m, alertname: NodensNoAgent, exp_alerts: []}
  - eval_time: 29m
    alertname: NodensNoAgent
    exp_alerts:
    - exp_labels: {node: bad, severity: warning}
      exp_annotations:
        summary: "bad: A node has no ready agent."
        description: "`nodens status` says why. Until it has one, the node's pods depend on failing open."
        runbook_url: "docs/troubleshooting.md#no-agent"
# One agent dies for good, one restarts again and again, and one has never started.
- interval: 1m
  input_series:
  - {series: 'nodens_agent_info{instance="dead",node="bad"}', values: 1x5 stale}
  - {series: 'up{instance="dead"}', values: 1x5 0x25}
  - {series: 'nodens_agent_info{instance="flapping",node="bad"}', values: 1x30}
  - {series: 'up{instance="flapping"}', values: 1x30}
  - {series: 'process_start_time_seconds{instance="flapping"}', values: 0+60x30}
  - {series: 'up{instance="never",node="bad",pod="nodens-x7k2p"}', values: 0x30}
  - *good
  - {series: 'up{instance="good"}', values: 1x20 0 1x9}
  - {series: 'process_start_time_seconds{instance="good"}', values: 0x20 9x10}
  - {series: 'up{instance="coredns",pod="coredns-x7k2p"}', values: 0x30}
  alert_rule_test:
  - eval_time: 29m
    alertname: NodensCrashing
    exp_alerts:
    - exp_labels: {instance: dead, node: bad, severity: warning}
      exp_annotations: &crashing
        summary: "bad: The agent keeps crashing, or cannot be scraped."
        description: "`nodens status` gives its restarts and its last error."
        runbook_url: "docs/troubleshooting.md#a-crashing-agent"
    - {exp_labels: {instance: flapping, node: bad, severity: warning}, exp_annotations: *crashing}
    - {exp_labels: {instance: never, node: bad, severity: warning}, exp_annotations: *crashing}
