//! What `nodens explain` finds, as it travels over the private socket and into JSON.

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Inquiry {
    /// A name, a short name or an address.
    pub name: String,
    pub qtype: Option<String>,
    /// Search as a pod in this namespace would.
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Verdict {
    Resolves,
    /// It goes to an upstream, which was not asked.
    Forwarded,
    Nodata,
    Nxdomain,
    Fails,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Explanation {
    pub name: String,
    #[serde(rename = "type")]
    pub qtype: String,
    pub verdict: Verdict,
    pub rcode: Option<String>,
    pub cause: Option<Cause>,
    pub records: Vec<Record>,
    pub notes: Vec<String>,
    pub route: Option<Route>,
    pub search: Vec<Step>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Cause {
    pub code: String,
    pub why: String,
    pub fix: String,
    /// Whether the name looks meant for the cluster.
    #[serde(skip)]
    pub near: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    #[serde(rename = "record")]
    pub text: String,
    pub service: Option<String>,
    pub slice: Option<String>,
    pub pod: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Route {
    pub zone: String,
    pub cache: String,
    pub upstreams: Vec<Upstream>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Upstream {
    pub address: String,
    pub fault: Option<String>,
    pub round_trip_ms: Option<f64>,
}

/// One name on a search path.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Step {
    pub name: String,
    pub verdict: Verdict,
    pub why: Option<String>,
}

impl From<nodens_zone::Cause> for Cause {
    fn from(
        nodens_zone::Cause {
            code,
            why,
            fix,
            near,
        }: nodens_zone::Cause,
    ) -> Self {
        Self {
            code: code.to_owned(),
            why,
            fix,
            near,
        }
    }
}
