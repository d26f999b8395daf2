//! Metric names, each with its labels.

use super::{Lines, hold, promised};
use crate::support::{Agent, Launch, Mock, Namespace, within};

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
    offered.retain(|line| line.starts_with("nodens_node"));
    hold("node-metrics.txt", &offered);
}
