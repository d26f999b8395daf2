//! One query as it is shown, and choosing which are.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser as _};
use nodens_wire::Rcode;
use serde::{Deserialize, Serialize};

/// In place of a pod's name: the node itself, or any pod on its network. They cannot be told apart.
pub const NODE: &str = "(node)";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TailEvent {
    Query(Box<QueryLine>),
    /// One of this many like queries. Only a filter with `tally` gets these.
    Queries(Box<QueryLine>, u64),
    /// The reader was too slow for this many.
    Missed(u64),
}

#[derive(Serialize, Deserialize)]
pub struct QueryLine {
    pub time: String,
    /// Set by a command that reaches agents through the API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub client: IpAddr,
    pub pod: Option<String>,
    pub name: String,
    #[serde(rename = "type")]
    pub qtype: String,
    /// `NONE` if no reply was sent.
    pub rcode: String,
    pub source: String,
    /// Why it failed, was stale or was dropped.
    pub reason: Option<String>,
    pub protocol: String,
    pub ms: f64,
    /// A denial of a name that a search path made.
    pub search_miss: bool,
}

impl QueryLine {
    pub fn who(&self) -> String {
        self.pod.clone().unwrap_or_else(|| self.client.to_string())
    }

    pub fn namespace_and_pod(&self) -> Option<(&str, &str)> {
        self.pod.as_deref()?.split_once('/')
    }
}

impl fmt::Display for QueryLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            qtype,
            rcode,
            source,
            protocol,
            ms,
            ..
        } = self;
        if let Some(node) = &self.node {
            write!(f, "{node} ")?;
        }
        write!(
            f,
            "{} {rcode:8} {ms:8.2}ms {source:8} {protocol} {:32} {qtype:5} {name}",
            self.time,
            self.who()
        )?;
        let mut reason = self.reason.iter();
        reason.try_for_each(|reason| write!(f, " ({reason})"))
    }
}

#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
pub struct QueryFilter {
    /// Only from pods whose name starts with this, or from this address. NAMESPACE/NAME also finds the node
    #[arg(long, value_name = "NAME", value_parser = lower_case())]
    pub pod: Option<String>,
    /// Only from these addresses, if there are any.
    #[arg(skip)]
    #[serde(default)]
    pub clients: Vec<IpAddr>,
    /// Only from pods in this namespace
    #[arg(short, long, value_parser = lower_case())]
    namespace: Option<String>,
    /// Only names that contain this
    #[arg(long, value_name = "TEXT", value_parser = lower_case())]
    name: Option<String>,
    /// Only this response code. Repeatable
    #[arg(long, ignore_case = true, value_delimiter = ',', value_parser = PossibleValuesParser::new(&Rcode::NAMES[..7]))]
    rcode: Vec<String>,
    /// Only those that took longer, such as 100ms
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub slower_than: Option<Duration>,
    /// Whether like queries may come as one event.
    #[arg(skip)]
    #[serde(default)]
    pub tally: bool,
}

fn lower_case() -> impl clap::builder::TypedValueParser<Value = String> {
    clap::builder::NonEmptyStringValueParser::new().map(|text| text.to_ascii_lowercase())
}

impl QueryFilter {
    pub fn passes(&self, line: &QueryLine) -> bool {
        let (namespace, pod) = line.namespace_and_pod().unwrap_or_default();
        let is_client = |wanted: &String| {
            pod.starts_with(wanted)
                || line.pod.as_ref() == Some(wanted)
                || wanted.parse() == Ok(line.client)
        };
        self.pod.as_ref().is_none_or(is_client)
            && (self.clients.is_empty() || self.clients.contains(&line.client))
            && self
                .namespace
                .as_ref()
                .is_none_or(|wanted| wanted == namespace)
            && self
                .name
                .as_ref()
                .is_none_or(|part| line.name.contains(part))
            && (self.rcode.is_empty()
                || self
                    .rcode
                    .iter()
                    .any(|rcode| rcode.eq_ignore_ascii_case(&line.rcode)))
            && self
                .slower_than
                .is_none_or(|limit| line.ms > limit.as_secs_f64() * 1e3)
    }
}
