//! `nodens await-teardown`, which the chart runs so that Helm waits until every node is clean.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use crate::fleet::{Access, object_name};
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = object_name)]
    namespace: String,
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let api = Access::default().connect().await?;
    let path = format!(
        "/apis/apps/v1/namespaces/{}/daemonsets/nodens",
        args.namespace
    );
    let mut said = String::new();
    loop {
        let news = match api.get(&path).await.map(|it| nodes_left(&it)) {
            Ok(0) => return Ok(ExitCode::SUCCESS),
            Ok(left) => format!("nodes that are not clean yet: {left}\n"),
            Err(error) => format!("{error}\n"),
        };
        if news != said {
            print(&news)?;
            said = news;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// A pod of the teardown is ready only once its node is clean.
fn nodes_left(daemon_set: &Value) -> u64 {
    let status = &daemon_set["status"];
    let count = |key: &str| status[key].as_u64().unwrap_or(0);
    let wanted = count("desiredNumberScheduled");
    if status["observedGeneration"] != daemon_set["metadata"]["generation"] {
        return wanted.max(1);
    }
    wanted.saturating_sub(count("updatedNumberScheduled").min(count("numberReady")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_node_counts_once_its_new_pod_is_ready() {
        for (seen, updated, ready, left) in [(1, 3, 3, 3), (2, 1, 3, 2), (2, 3, 2, 1), (2, 3, 3, 0)]
        {
            let status = json!({"observedGeneration": seen, "desiredNumberScheduled": 3, "updatedNumberScheduled": updated, "numberReady": ready});
            assert_eq!(
                super::nodes_left(&json!({"metadata": {"generation": 2}, "status": status})),
                left
            );
        }
    }
}
