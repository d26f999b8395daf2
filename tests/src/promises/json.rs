//! The keys of every JSON output.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hickory_proto::op::ResponseCode;
use serde_json::Value;

use super::{Lines, hold};
use crate::support::{Launch, Mock, deny, nodens, output, repo, text};

/// Adds the path to each key, such as `explain.cause.code`.
fn add_keys(path: &str, value: &Value, keys: &mut Lines) {
    match value {
        // These keys are settings and chart values, which have their own records.
        _ if ["compare.corefile.settings", "preflight.values"].contains(&path) => {}
        Value::Array(items) => items.iter().for_each(|item| add_keys(path, item, keys)),
        Value::Object(fields) => {
            for (key, field) in fields {
                let path = format!("{path}.{key}");
                add_keys(&path, field, keys);
                keys.insert(path);
            }
        }
        _ => {}
    }
}

fn add_lines(name: &str, printed: &str, keys: &mut Lines) {
    for line in printed.lines().filter(|line| line.starts_with('{')) {
        add_keys(name, &serde_json::from_str(line).unwrap(), keys);
    }
}

/// For the commands that need a cluster. Each comes with what it has printed.
pub(crate) fn hold_json_keys(record: &str, outputs: &[(&str, &str)]) {
    let mut keys = Lines::new();
    for (name, printed) in outputs {
        add_lines(name, printed, &mut keys);
    }
    hold(record, &keys);
}

#[test]
fn every_json_output_keeps_its_keys() {
    let upstream = Mock::new(|request| Some(deny(request, ResponseCode::NXDomain)));
    let agent = Launch::new()
        .objects(&crate::conformance::cluster())
        .upstream(upstream.address)
        .flags("--query-log --log-format json --cluster-domain cluster.local")
        .start();
    let mut keys = Lines::new();
    let done = AtomicBool::new(false);
    let client = *agent;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                client.ask("web.shop.svc A");
                client.ask("ping.pets.svc A");
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
        });
        for arguments in [
            "explain db-0.db -n shop",
            "explain ping.pets",
            "explain www.example.",
            "flush",
            "tail --count 4",
            "top --for 1s",
        ] {
            let (_, printed) = agent.command(&format!("{arguments} --output json"));
            add_lines(arguments.split(' ').next().unwrap(), &printed, &mut keys);
        }
        done.store(true, Relaxed);
    });

    let log = agent.log();
    let queries: Vec<_> = log
        .lines()
        .filter(|line| line.contains("\"query\""))
        .collect();
    add_lines("query-log", &queries.join("\n"), &mut keys);

    let compare = format!(
        "compare --with {} --from tests/conformance/cluster.yaml --corefile /dev/stdin \
         --rate 5000 --output json",
        upstream.address
    );
    let compared = output(
        nodens().current_dir(repo("")).args(compare.split(' ')),
        ".:53 {\n kubernetes cluster.local\n whoami\n import custom/*.override\n}\n",
    );
    add_lines("compare", &text(&compared.stdout), &mut keys);
    hold("json.txt", &keys);
}
