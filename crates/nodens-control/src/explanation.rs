//! What `nodens explain` finds, as it travels over the private socket and into JSON.

mod print;

use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct ExplainRequest {
    /// A name, a short name or an address.
    pub name: String,
    pub qtype: Option<String>,
    /// Search as a pod in this namespace would.
    pub namespace: Option<String>,
    /// The address of the pod that asks.
    #[serde(default)]
    pub client: Option<std::net::IpAddr>,
    /// What that pod's spec says of its resolv.conf.
    #[serde(default)]
    pub resolv_conf: ResolvConf,
    /// The only namespaces that the zone has been read from, if not from all.
    #[serde(skip)]
    pub seen: Option<Vec<String>>,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResolvConf {
    /// With `dnsPolicy: None`, the kubelet adds none of the cluster's or the node's domains.
    pub has_only_own_domains: bool,
    pub domains: Vec<String>,
    pub ndots: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Resolves,
    /// It goes to an upstream, which was not asked.
    Forwarded,
    Nodata,
    Nxdomain,
    Fails,
    /// It depends on something that the command could not see.
    Unknown,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Explanation {
    pub name: String,
    #[serde(rename = "type")]
    pub qtype: String,
    pub verdict: Verdict,
    pub rcode: Option<String>,
    /// What metrics and `tail` call the failure, also where a stale answer covers it.
    pub reason: Option<String>,
    pub cause: Option<Cause>,
    pub records: Vec<Record>,
    pub notes: Vec<String>,
    pub route: Option<RouteReport>,
    pub search: Vec<SearchStep>,
    /// What the cluster's DNS answers, where it knows a name that nodens does not.
    pub cluster_dns: Vec<String>,
    /// Set by a command that reaches agents through the API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

impl Explanation {
    /// Puts another outcome in place of the one that was found.
    pub fn overrule(&mut self, verdict: Verdict, cause: Option<Cause>) {
        (self.verdict, self.cause) = (verdict, cause);
        (self.rcode, self.reason, self.route) = (None, None, None);
        self.records.clear();
        self.notes.clear();
        self.cluster_dns.clear();
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Cause {
    pub code: CauseCode,
    pub why: String,
    pub fix: String,
    /// Whether the name looks meant for the cluster.
    #[serde(skip)]
    pub near: bool,
}

/// A cause's name for programs. Those that decide something here have a variant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CauseCode {
    NotSynced,
    NoSuchService,
    NoSuchNamespace,
    #[serde(untagged)]
    Other(String),
}

impl From<&str> for CauseCode {
    fn from(code: &str) -> Self {
        let known = Self::deserialize(StrDeserializer::<Error>::new(code));
        known.unwrap_or_else(|_| Self::Other(code.to_owned()))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    #[serde(rename = "record")]
    pub text: String,
    pub service: Option<String>,
    pub slice: Option<String>,
    pub pod: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RouteReport {
    pub zone: String,
    pub cache: String,
    pub upstreams: Vec<UpstreamReport>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct UpstreamReport {
    pub address: String,
    pub fault: Option<String>,
    pub round_trip_ms: Option<f64>,
}

/// One name on a search path.
#[derive(Clone, Serialize, Deserialize)]
pub struct SearchStep {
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
            code: code.into(),
            why,
            fix,
            near,
        }
    }
}
