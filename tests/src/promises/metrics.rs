//! Metric names, each with its labels.

use super::{Lines, hold, promised};
use crate::support::{Agent, Launch, Mock, Namespace, repo, within};

/// A line for each series' name, and one for each of its labels.
fn offered(agent: &Agent) -> Lines {
    let (_, page) = agent.http("/metrics");
    let mut offered = Lines::new();
    for series in page.lines().filter(|line| !line.starts_with('#')) {
        let (name, rest) = series.split_once(['{', ' ']).unwrap();
        offered.insert(name.to_owned());
        let labels = rest.split(',').filter_map(|pair| pair.split_once("=\""));
        offered.extend(labels.map(|(label, _)| format!("{name} {label}")));
    }
    offered
}

#[test]
fn every_metric_keeps_its_name_and_labels() {
    let upstream = Mock::constant(1);
    let launch = Launch::new().without_api().upstream(upstream.address);
    let agent = launch.flags("--namespace-metrics").spawn();
    agent.await_log("serving DNS");
    agent.expect(&[
        ("www.example. A", "A 192.0.2.1"),
        ("web.shop.svc A", "SERVFAIL"),
    ]);
    // Some series come with the first failure of a watch. `hold` says which are missing.
    within(std::time::Duration::from_secs(20), || {
        offered(&agent).is_superset(&promised("metrics.txt"))
    });
    hold("metrics.txt", &offered(&agent));
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn every_metric_of_the_node_keeps_its_name_and_labels() {
    Namespace::new().enter();
    let agent = Launch::on_node().objects("");
    let agent = agent.flags("--node-setup --take-service shop/dns").start();
    let mut offered = offered(&agent);
    offered.retain(|line| line.starts_with("nodens_node") || line.starts_with("nodens_server"));
    hold("node-metrics.txt", &offered);
}

/// The page is made from the declarations, and the tests above compare the records with running
/// agents. So this fails if a metric is declared and never served, or served and not declared.
#[test]
fn the_documented_metrics_are_those_that_are_served() {
    let page = std::fs::read_to_string(repo("docs/metrics.md")).unwrap();
    let mut documented = Lines::new();
    for row in page.lines() {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let ["", name, kind, labels, _, ""] = cells[..] else {
            continue;
        };
        let labels: Vec<_> = labels.split_terminator(", ").collect();
        let series = match kind {
            "counter" | "gauge" => vec![("", labels)],
            "histogram" => vec![
                ("_bucket", [&labels[..], &["le"]].concat()),
                ("_count", labels.clone()),
                ("_sum", labels),
            ],
            _ => continue,
        };
        for (suffix, labels) in series {
            let name = format!("{}{suffix}", name.trim_matches('`'));
            documented.extend(labels.iter().map(|label| format!("{name} {label}")));
            documented.insert(name);
        }
    }
    let served = &promised("metrics.txt") | &promised("node-metrics.txt");
    let differences = &documented ^ &served;
    assert!(differences.is_empty(), "{differences:#?}");
}
