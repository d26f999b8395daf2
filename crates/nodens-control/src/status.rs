//! What an agent says of itself.

use std::collections::BTreeMap;

use nodens_config::ActiveSettings;
use serde::{Deserialize, Serialize};

/// How that problem's text starts.
pub const NO_REDIRECT: &str = "No redirect is in force";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AgentStatus {
    pub version: String,
    pub ready: bool,
    pub synced: bool,
    /// Since the quietest watch last heard from the API. `None` with `--from`.
    pub seconds_since_contact: Option<u64>,
    pub settings_digest: String,
    /// `None` if it follows no Corefile.
    #[serde(default)]
    pub corefile: Option<CorefileStatus>,
    /// In every address family. `None` without `--node-setup`.
    pub fails_open: Option<bool>,
    pub upstreams: usize,
    /// Those that are not known to be down. One that has had no probe yet counts.
    pub upstreams_up: usize,
    /// Over about the last minute, as is the next.
    pub queries_per_second: f64,
    pub failure_share: f64,
    /// Each thing that an operator should fix.
    pub problems: Vec<String>,
    /// What may be a problem, but only an operator can tell.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CorefileStatus {
    pub path: String,
    /// Of the one in force, with its files. `None` if the agent has read none.
    pub digest: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RunningSettings {
    pub digest: String,
    /// What the flags and the file set, as it was typed.
    pub typed: BTreeMap<String, Vec<String>>,
    /// What that comes to, one fact to a line.
    pub summary: String,
    /// Why the files, as they are now, are not in force.
    pub refusal: Option<String>,
}

impl RunningSettings {
    pub fn of(settings: &ActiveSettings) -> Self {
        Self {
            digest: settings.digest(),
            typed: settings.typed(),
            summary: settings.summary().join("\n"),
            refusal: None,
        }
    }
}
