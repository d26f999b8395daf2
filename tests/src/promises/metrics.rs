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
    offered.retain(|line| line.starts_with("nodens_node"));
    hold("node-metrics.txt", &offered);
}

/// `scripts/manifests` sets `NODENS_REGENERATE`, and so writes the table in place of checking it.
#[test]
#[ignore = "needs root; scripts/test runs it"]
fn the_reference_has_every_metric_of_the_node_and_the_agent() {
    const MARK: &str = "| --- | --- | --- | --- |\n";
    Namespace::new().enter();
    let launch = Launch::on_node().without_api();
    let agent = launch
        .flags("--node-setup --take-service shop/dns --namespace-metrics")
        .spawn();
    agent.await_log("serving /metrics");
    let (_, page) = agent.http("/metrics");
    let recorded = &promised("metrics.txt") | &promised("node-metrics.txt");
    let described = |prefix| {
        page.lines()
            .filter_map(move |line| line.strip_prefix(prefix)?.split_once(' '))
    };
    let mut rows = Lines::new();
    for ((name, help), (_, kind)) in described("# HELP ").zip(described("# TYPE ")) {
        let (shown, series) = match kind {
            "counter" => (format!("{name}_total"), format!("{name}_total ")),
            "histogram" => (name.to_owned(), format!("{name}_count ")),
            _ => (name.to_owned(), format!("{name} ")),
        };
        let labels: Vec<_> = recorded
            .iter()
            .filter_map(|line| line.strip_prefix(&series))
            .collect();
        let help = help.trim_end_matches('.');
        rows.insert(format!(
            "| `{shown}` | {kind} | {} | {help} |\n",
            labels.join(", ")
        ));
    }
    let path = repo("docs/metrics.md");
    let docs = std::fs::read_to_string(&path).unwrap();
    let wanted = format!(
        "{}{MARK}{}",
        docs.split_once(MARK).unwrap().0,
        String::from_iter(rows)
    );
    if std::env::var_os("NODENS_REGENERATE").is_some() {
        std::fs::write(&path, &wanted).unwrap();
    } else {
        assert_eq!(docs, wanted, "run scripts/manifests");
    }
}
