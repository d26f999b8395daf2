//! In a pod, the node's set-up before anything that can stop the start. After a reboot there are no
//! addresses and no rules, and an agent that ended on a typo would leave the node without DNS.
//!
//! Faults are left to the supervisor, which repeats the set-up and has a log.

use std::time::Duration;

use anyhow::{Result, ensure};
use nodens_config::NodeConfig;
use nodens_config::{EarlySettings, Flags};
use nodens_kube::UserClient;
use nodens_metrics::Registry;
use nodens_node::{Node, Role};
use nodens_server::is_shared;
use tokio::time::timeout;

use super::node_worker::{self, SET_UP_WAIT};
use nodens_kube::source;

const API_TIMEOUT: Duration = Duration::from_secs(3);

/// A program that hangs holds up the start only briefly, since the kubelet's probes are waiting.
pub(crate) async fn fail_open(flags: &Flags) {
    if let Some(config) = settings_in_a_pod(flags).and_then(|early| early.node_config()) {
        let _ = timeout(SET_UP_WAIT, set_up(config, |_| Role::Standby)).await;
    }
}

/// For an agent that will not start, and so never syncs. Its environment has only one address of
/// each Service, so the API is asked for the other family's.
pub async fn fail_open_before_exiting(flags: &Flags) {
    let Some(mut early) = settings_in_a_pod(flags) else {
        return;
    };
    if let Some(config) = early.node_config() {
        set_up(config, |_| Role::Standby).await;
    }
    if let Ok(Ok(())) = timeout(API_TIMEOUT, ask_the_api(&mut early)).await
        && let Some(config) = early.node_config()
    {
        // These settings may be wrong, so they may add to what the node has, but take nothing away.
        let role = |config: &NodeConfig| {
            if nodens_node::has_every_address_of_the_node(config) {
                Role::Owner
            } else {
                Role::Standby
            }
        };
        set_up(config, role).await;
    }
}

/// Outside a pod somebody has typed the command, and one that is refused must change nothing.
fn settings_in_a_pod(flags: &Flags) -> Option<EarlySettings> {
    // The kubelet sets this in every container.
    std::env::var_os("KUBERNETES_SERVICE_HOST")?;
    EarlySettings::read(flags)
}

async fn ask_the_api(early: &mut EarlySettings) -> Result<()> {
    let source = early.source();
    ensure!(source.from.is_empty() && early.services().count() > 0);
    let api = UserClient::new(&source::api(&source, None).await?)?;
    for (service, addresses) in early.services() {
        // The agent may list, but not get.
        let path = format!("/api/v1/namespaces/{}/services", service.namespace());
        let by_name = format!("metadata.name={}", service.name());
        let found = api.list(&path, None, Some(&by_name), |service| {
            let addresses = service["spec"]["clusterIPs"]
                .as_array()
                .into_iter()
                .flatten();
            addresses
                .filter_map(|address| address.as_str()?.parse().ok())
                .collect()
        });
        if let Some(found) = found.await?.pop() {
            *addresses = found;
        }
    }
    Ok(())
}

async fn set_up(mut config: NodeConfig, role: fn(&NodeConfig) -> Role) {
    // An agent that serves looks after the node.
    if (config.listen.iter()).any(|&address| is_shared(address).unwrap_or(false)) {
        return;
    }
    // Under IPVS a cluster IP cannot be taken.
    if nix::net::if_::if_nametoindex("kube-ipvs0").is_ok() {
        let taken: Vec<_> = config.shared().collect();
        config.listen.retain(|address| !taken.contains(address));
    }
    let work =
        move || Node::new(&mut Registry::default(), &config).reconcile(&config, &[], role(&config));
    if let Ok(done) = node_worker::in_turn(work) {
        let _ = done.await;
    }
}
