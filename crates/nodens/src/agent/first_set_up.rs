//! The node's set-up before anything that can stop the start. After a reboot there are no addresses
//! and no rules, and an agent that ended on a typo would leave the node without DNS.

use nodens_config::Flags;
use nodens_node::{Node, Role};
use nodens_server::is_shared;
use prometheus_client::registry::Registry;

/// Faults are left to the supervisor, which repeats the set-up and has a log.
pub(crate) fn fail_open(flags: &Flags) {
    let Some(mut config) = flags.node_config() else {
        return;
    };
    // An agent that serves looks after the node, and these settings may be wrong.
    if (config.listen.iter()).any(|&address| is_shared(address).unwrap_or(false)) {
        return;
    }
    // Under IPVS a cluster IP cannot be taken.
    if nix::net::if_::if_nametoindex("kube-ipvs0").is_ok() {
        let taken: Vec<_> = config.shared().collect();
        config.listen.retain(|address| !taken.contains(address));
    }
    Node::new(&mut Registry::default()).reconcile(&config, &[], Role::Standby);
}
