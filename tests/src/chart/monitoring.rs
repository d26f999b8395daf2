//! The alerts and the dashboard.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::rendered;
use crate::support::{assert_has, repo, run};

fn promtool_checks(rules: &Value) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        json!({"groups": [{"name": "all", "rules": rules}]}).to_string(),
    )
    .unwrap();
    run(
        Command::new("promtool")
            .args(["check", "rules"])
            .arg(file.path()),
        "",
    );
}

fn alerts(values: &str) -> Vec<Value> {
    let arguments = format!("--set metrics.alerts.enabled=true,{values}");
    let rules = &rendered(&arguments, "PrometheusRule")["spec"]["groups"][0]["rules"];
    promtool_checks(rules);
    assert_eq!(rules.as_array().unwrap().len(), 10);
    rules.as_array().unwrap().clone()
}

#[test]
#[ignore = "needs promtool; scripts/test runs it"]
fn each_alert_fires_for_a_bad_agent_alone() {
    let tests = repo("tests/lab/alerts-test.yaml");
    run(
        Command::new("promtool").args(["test", "rules"]).arg(tests),
        "",
    );
}

#[test]
#[ignore = "needs promtool and Helm; scripts/test runs it"]
fn each_alert_links_to_its_paragraph_or_has_no_link() {
    let guide = fs::read_to_string(repo("docs/troubleshooting.md")).unwrap();
    let guide = guide.to_lowercase().replace(' ', "-");
    for alert in alerts("metrics.alerts.guide=https://docs.example/guide") {
        let link = alert["annotations"]["runbook_url"].as_str().unwrap();
        let anchor = link.strip_prefix("https://docs.example/guide#").unwrap();
        assert_has(&guide, &[&format!("###-{anchor}\n")]);
    }
    for alert in alerts("metrics.prefix=nodens") {
        assert!(alert["annotations"]["runbook_url"].is_null());
    }
}

#[test]
#[ignore = "needs promtool and Helm; scripts/test runs it"]
fn under_the_prefix_coredns_no_query_matches_a_real_coredns() {
    let values = "metrics.prefix=coredns,metrics.dashboard.enabled=true";
    let arguments = format!("--set {values} --show-only templates/monitoring.yaml");
    let map = rendered(&arguments, "ConfigMap");
    let dashboard: Value =
        serde_json::from_str(map["data"]["nodens.json"].as_str().unwrap()).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let alerts = alerts(values);
    let queries: Vec<_> = targets
        .chain(&alerts)
        .map(|one| one["expr"].as_str().unwrap())
        .collect();
    let own = [
        "index_",
        "agent_info",
        "forward_upstream_up",
        "kubernetes_watch_age",
        "node_fail_open",
    ];
    for query in queries
        .iter()
        .filter(|query| !query.contains("kube_node_info"))
    {
        assert!(
            own.iter()
                .any(|name| query.contains(&format!("coredns_{name}"))),
            "{query}"
        );
    }
    let as_rule =
        |query: &&str| json!({"record": "a", "expr": query.replace("$__rate_interval", "1m")});
    promtool_checks(&queries.iter().map(as_rule).collect());
}
