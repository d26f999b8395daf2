//! An agent's status for someone who may not run commands in its pod, by way of its admin port.

use anyhow::{Result, ensure};
use nodens_control::status::AgentStatus;
use nodens_kube::UserClient;

use crate::fleet::AgentPod;

pub(super) async fn status(api: &UserClient, pod: &AgentPod) -> Result<AgentStatus> {
    if let (200, json) = pod.page(api, "status").await? {
        return Ok(serde_json::from_str(&json)?);
    }
    let (code, metrics) = pod.page(api, "metrics").await?;
    ensure!(code == 200, "its admin port answers with the status {code}");
    let (code, reasons) = pod.page(api, "readyz").await?;
    let reasons = reasons.lines().filter(|_| code != 200).map(str::to_owned);
    Ok(from_metrics(&metrics, reasons.collect()))
}

/// As much as an agent of 0.3.0 tells there.
fn from_metrics(metrics: &str, not_ready_reasons: Vec<String>) -> AgentStatus {
    let series = |name: &'static str| {
        let lines = metrics.lines().filter_map(|line| line.rsplit_once(' '));
        lines.filter(move |(series, _)| {
            !series.starts_with('#')
                && series
                    .split('{')
                    .next()
                    .is_some_and(|it| it.ends_with(name))
        })
    };
    let label = |name| {
        series(name)
            .find_map(|(series, _)| series.split('"').nth(1))
            .unwrap_or("?")
            .to_owned()
    };
    let zeros = |name| series(name).filter(|(_, value)| *value == "0").count();
    let upstreams = series("_forward_upstream_up").count();
    let ready = not_ready_reasons.is_empty();
    let mut problems = not_ready_reasons;
    for (name, problem) in [
        ("_forward_upstream_up", "an upstream is down"),
        ("_reload_ok", "new settings are refused"),
        ("_node_fail_open", "no fail-open"),
    ] {
        problems
            .extend((zeros(name) > 0).then(|| format!("{problem}; `nodens history` may say why")));
    }
    AgentStatus {
        version: label("_build_info"),
        ready,
        synced: zeros("_index_synced") == 0,
        settings_digest: label("_settings_info"),
        fails_open: series("_node_fail_open")
            .next()
            .map(|_| zeros("_node_fail_open") == 0),
        upstreams,
        upstreams_up: upstreams - zeros("_forward_upstream_up"),
        queries_per_second: f64::NAN,
        failure_share: f64::NAN,
        problems,
        warnings: vec!["this agent is older, and tells more only through pods/exec".to_owned()],
        ..AgentStatus::default()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_older_agents_metrics_give_its_status_under_any_prefix() {
        let metrics = "# TYPE coredns_reload_ok gauge\ncoredns_reload_ok 1\ncoredns_build_info{version=\"0.3.0\"} 1\ncoredns_index_synced 1\n\
                       coredns_forward_upstream_up{zone=\".\",to=\"a\"} 0\ncoredns_forward_upstream_up{zone=\".\",to=\"b\"} 1\n\
                       coredns_node_fail_open{family=\"ipv4\"} 1\ncoredns_settings_info{digest=\"abc\"} 1\n";
        let status = super::from_metrics(metrics, Vec::new());
        assert_eq!(
            (&*status.version, &*status.settings_digest),
            ("0.3.0", "abc")
        );
        assert!(status.ready && status.synced && status.fails_open == Some(true));
        assert_eq!(
            (status.upstreams, status.upstreams_up, status.problems.len()),
            (2, 1, 1)
        );
    }
}
