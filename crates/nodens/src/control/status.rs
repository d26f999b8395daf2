//! What an agent says of itself.

use std::collections::BTreeMap;

use nodens_config::ConfigWatcher;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct AgentStatus {
    pub version: String,
    pub ready: bool,
    pub synced: bool,
    /// Since the quietest watch last heard from the API. `None` with `--from`.
    pub seconds_since_contact: Option<u64>,
    pub settings_digest: String,
    /// In every address family. `None` without `--node-setup`.
    pub fails_open: Option<bool>,
    pub upstreams: usize,
    /// Those that are not known to be down. One that has had no probe yet counts.
    pub upstreams_up: usize,
    /// Over about the last minute, as is the next.
    pub queries_per_second: f64,
    pub failure_share: f64,
    /// Each thing that an operator should mend.
    pub problems: Vec<String>,
    /// What may be a problem, but only an operator can tell.
    pub warnings: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct RunningSettings {
    pub digest: String,
    /// What the flags and the file set, as it was typed.
    pub typed: BTreeMap<String, Vec<String>>,
    /// What that comes to, one fact to a line.
    pub summary: String,
    /// Why the files, as they are now, are not in force.
    pub refusal: Option<String>,
}

impl RunningSettings {
    pub(crate) fn of(settings: &ConfigWatcher) -> Self {
        Self {
            digest: settings.digest(),
            typed: settings.typed_settings(),
            summary: summary(settings).join("\n"),
            refusal: settings.refusal().map(str::to_owned),
        }
    }
}

fn summary(settings: &ConfigWatcher) -> Vec<String> {
    let config = &settings.config;
    let mut lines = Vec::new();
    for warning in &config.warnings {
        lines.push(format!("warning: {warning}"));
    }
    for setting in settings.awaiting_restart() {
        lines.push(format!("warning: the change to {setting} needs a restart"));
    }
    let listen: Vec<_> = config.listen.iter().map(ToString::to_string).collect();
    let domain = &config.server.rules.domain;
    lines.push(format!("serve {domain} on {}", listen.join(", ")));
    lines.push(format!(
        "answer {} aliases and {} hosts",
        config.server.aliases.count(),
        config.server.hosts.count()
    ));
    for route in &config.forward.routes {
        let mut upstreams: Vec<_> = route.upstreams.iter().map(ToString::to_string).collect();
        let named = settings.named_servers_of(&route.zone);
        upstreams.extend(named.map(ToString::to_string));
        let upstreams = if upstreams.is_empty() {
            "the cluster's DNS".to_owned()
        } else {
            upstreams.join(", ")
        };
        lines.push(format!(
            "forward {} to {upstreams}, and cache for up to {}s",
            route.zone, route.cache.max_ttl
        ));
    }
    lines
}
