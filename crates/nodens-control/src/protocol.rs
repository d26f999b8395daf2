//! What both ends of the private socket agree on.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::query_line::QueryFilter;
use crate::explanation::ExplainRequest;

/// An explanation may wait for a dead upstream at each step of a search path.
pub const TIMEOUT: Duration = Duration::from_secs(40);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// The reply is a list of reasons why the agent is not ready. Only `probe` asks this, and it is
    /// the same binary as the agent. The other requests also cross releases, through `relay`.
    NotReadyReasons,
    Explain(ExplainRequest),
    /// The first reply is empty, and says that it has begun. Then come events.
    Tail(QueryFilter),
    /// The reply is how many entries at and beneath this name were dropped.
    Flush(String),
    /// The reply is an `AgentStatus`.
    Status,
    /// The reply is a `RunningSettings`.
    Settings,
}
