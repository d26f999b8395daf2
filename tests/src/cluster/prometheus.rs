//! A real Prometheus on the node.

use serde_json::{Value, json};

use super::lab::Cluster;
use crate::chart::rendered;
use crate::support::eventually;

/// The usual job for annotated pods, and the job that the Prometheus Operator makes of the PodMonitor.
fn config(cluster: &Cluster) -> Value {
    let discovery = json!([{"role": "pod", "kubeconfig_file": cluster.dir().join("kubeconfig")}]);
    let annotated = json!([
        {"action": "keep", "source_labels": ["__meta_kubernetes_pod_annotation_prometheus_io_scrape"], "regex": "true"},
        {"source_labels": ["__address__", "__meta_kubernetes_pod_annotation_prometheus_io_port"],
         "regex": "([^:]+)(?::\\d+)?;(\\d+)", "replacement": "$1:$2", "target_label": "__address__"},
    ]);
    let monitor = rendered("--set metrics.podMonitor.enabled=true", "PodMonitor");
    let selected = monitor["spec"]["selector"]["matchLabels"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| {
            let label = format!(
                "__meta_kubernetes_pod_label_{}",
                key.replace(['.', '/'], "_")
            );
            json!({"action": "keep", "source_labels": [label], "regex": value})
        });
    let relabelings = monitor["spec"]["podMetricsEndpoints"][0]["relabelings"].to_string();
    let relabelings = relabelings
        .replace("sourceLabels", "source_labels")
        .replace("targetLabel", "target_label");
    let monitored: Vec<Value> = selected
        .chain(serde_json::from_str::<Vec<Value>>(&relabelings).unwrap())
        .collect();
    json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [
        {"job_name": "annotations", "kubernetes_sd_configs": discovery, "relabel_configs": annotated},
        {"job_name": "podmonitor", "kubernetes_sd_configs": discovery, "relabel_configs": monitored},
    ]})
}

fn has_data(cluster: &Cluster, query: &str) -> bool {
    let mut curl = cluster.shell(
        "curl -sS --noproxy '*' 127.0.0.1:9090/api/v1/query --data-urlencode query@- || true",
    );
    let reply: Value =
        serde_json::from_str(&crate::support::run(&mut curl, query)).unwrap_or_default();
    reply["data"]["result"]
        .as_array()
        .is_some_and(|series| series.iter().any(|one| one["value"][1] != "NaN"))
}

pub(super) fn finds_and_scrapes_the_agent(cluster: &Cluster) {
    let dir = cluster.dir().display();
    std::fs::write(format!("{dir}/prometheus.yml"), config(cluster).to_string()).unwrap();
    let pid = cluster.sh(&format!(
        "cd {dir}; prometheus --config.file prometheus.yml --web.listen-address 127.0.0.1:9090 &>log/prometheus.log </dev/null & echo $!"
    ));
    for labels in ["job='annotations'", "job='podmonitor', node='node'"] {
        eventually(&format!("{labels} is scraped"), || {
            has_data(
                cluster,
                &format!("sum(nodens_dns_requests_total{{{labels}}}) > 0"),
            )
        });
    }
    let dashboard =
        std::fs::read_to_string(crate::support::repo("manifests/chart/files/dashboard.json"))
            .unwrap();
    let dashboard: Value = serde_json::from_str(
        &dashboard
            .replace("$instance", ".*")
            .replace("$__rate_interval", "1m"),
    )
    .unwrap();
    for query in dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .map(|panel| panel["targets"][0]["expr"].as_str().unwrap())
    {
        eventually(&format!("{query} has data"), || {
            cluster.agent_answers(super::LINK_LOCAL[0]) && has_data(cluster, query)
        });
    }
    cluster.sh(&format!("kill -KILL {pid}"));
}
