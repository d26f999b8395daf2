//! One query as it is shown, and choosing which are.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser as _};
use nodens_config::EventFilter;
use nodens_wire::Rcode;
use serde::{Deserialize, Serialize};

/// In place of a pod's name: the node itself, or any pod on its network. They cannot be told apart.
pub const NODE: &str = "(node)";
/// In place of a response code, for a query that was dropped.
pub const NO_REPLY: &str = "NONE";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TailEvent {
    Query(Box<QueryLine>),
    /// One query that stands for this many with the same client, question and outcome.
    /// Only a filter with `tally` gets these.
    Queries(Box<QueryLine>, u64),
    /// The reader was too slow for this many.
    Missed(u64),
    /// This many were left out by a filter for pods, because their pod is not known.
    /// Only a filter with `counts_unknown` gets these.
    Unattributed(u64),
}

#[derive(Serialize, Deserialize)]
pub struct QueryLine {
    pub time: String,
    /// Set by a command that reaches agents through the API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub client: IpAddr,
    pub pod: Option<String>,
    /// Such as `shop/deployment/web`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    pub name: String,
    /// The name that was really looked up, if an alias, an ExternalName or the shortcut led to another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// `name` without the first suffix of the pod's search path, if it has that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub typed: Option<String>,
    /// Whether it is a cluster name that another server has answered.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_cluster: bool,
    #[serde(rename = "type")]
    pub qtype: String,
    /// [`NO_REPLY`] if no reply was sent.
    pub rcode: String,
    pub source: String,
    /// Why it failed, was stale or was dropped.
    pub reason: Option<String>,
    pub protocol: String,
    pub ms: f64,
    /// Whether it is NXDOMAIN for a name that the client made by adding a suffix of its search list.
    pub search_miss: bool,
}

impl QueryLine {
    pub fn is_outside(&self) -> bool {
        !(self.in_cluster || self.search_miss || self.source == "zone")
    }

    pub fn who(&self) -> String {
        self.pod.clone().unwrap_or_else(|| self.client.to_string())
    }

    /// Whether it got a failing response code, or no reply. NXDOMAIN is an answer.
    pub fn is_failure(&self) -> bool {
        !matches!(&*self.rcode, "NOERROR" | "NXDOMAIN")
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
        if let Some(target) = &self.target {
            write!(f, " -> {target}")?;
        }
        let mut reason = self.reason.iter();
        reason.try_for_each(|reason| write!(f, " ({reason})"))
    }
}

// The options of `tail` and `top`. Their JSON is also the request that agents read.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
pub struct QueryFilter {
    /// Only from pods whose name starts with this, or from this address. NAMESPACE/NAME also finds the node
    #[arg(long, value_name = "NAME", value_parser = lower_case())]
    pub pod: Option<String>,
    /// Only from these addresses, if there are any.
    #[arg(skip)]
    pub clients: Vec<IpAddr>,
    /// Only from pods in this namespace
    #[arg(short, long, value_parser = lower_case())]
    namespace: Option<String>,
    /// Only names that contain this, or lead to one that does
    #[arg(long, value_name = "TEXT", value_parser = lower_case())]
    name: Option<String>,
    /// Only this response code. Repeatable
    #[arg(long, ignore_case = true, value_delimiter = ',', value_parser = PossibleValuesParser::new(&Rcode::NAMES[..7]))]
    rcode: Vec<String>,
    /// Only those that took longer, such as 100ms
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub slower_than: Option<Duration>,
    /// Whether queries that are alike may be counted and sent as one event.
    #[arg(skip)]
    pub tally: bool,
    #[arg(skip)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub counts_unknown: bool,
}

fn lower_case() -> impl clap::builder::TypedValueParser<Value = String> {
    clap::builder::NonEmptyStringValueParser::new().map(|text| text.to_ascii_lowercase())
}

impl QueryFilter {
    /// Whether it lets all the queries of a client pass, or none.
    pub fn is_by_client_alone(&self) -> bool {
        self.name.is_none() && self.rcode.is_empty() && self.slower_than.is_none()
    }

    /// The part that the agent's workers apply, with [`Self::wants_client`].
    pub fn for_workers(&self) -> EventFilter {
        let is_listed = |rcode: &Rcode| {
            let name = rcode.to_string();
            self.rcode
                .iter()
                .any(|listed| listed.eq_ignore_ascii_case(&name))
        };
        let known = [
            Rcode::NOERROR,
            Rcode::FORMERR,
            Rcode::SERVFAIL,
            Rcode::NXDOMAIN,
            Rcode::NOTIMP,
            Rcode::REFUSED,
            Rcode::BADVERS,
        ];
        EventFilter {
            clients: self.clients.clone(),
            rcodes: known.into_iter().filter(is_listed).collect(),
            name_part: self.name.clone(),
            slower_than: self.slower_than,
            ..EventFilter::default()
        }
    }

    pub fn is_for_some_pods(&self) -> bool {
        self.pod.is_some() || self.namespace.is_some()
    }

    /// `None` if that depends on the client's pod, which is not known.
    pub fn wants_client(&self, client: IpAddr, pod: Option<&str>) -> Option<bool> {
        let address = self
            .pod
            .as_ref()
            .and_then(|wanted| wanted.parse::<IpAddr>().ok());
        let wanted_pod = self.pod.as_ref().filter(|_| address.is_none());
        if address.is_some_and(|address| address != client) {
            return Some(false);
        } else if wanted_pod.is_none() && self.namespace.is_none() {
            return Some(true);
        }
        // A pod of any namespace can be on the host's network.
        let known = pod.filter(|pod| *pod != NODE || self.namespace.is_none());
        let (namespace, name) = known?.split_once('/').unwrap_or_default();
        let is_pod = |wanted: &String| name.starts_with(wanted) || pod == Some(wanted);
        Some(
            wanted_pod.is_none_or(is_pod)
                && self.namespace.as_ref().is_none_or(|it| it == namespace),
        )
    }

    /// As [`Self::wants_client`]. It also keeps dropped queries out of `--rcode SERVFAIL`, since they
    /// are shown with no code.
    pub fn wants(&self, line: &QueryLine) -> Option<bool> {
        if !self.rcode.is_empty() && line.rcode == NO_REPLY {
            return Some(false);
        }
        self.wants_client(line.client, line.pod.as_deref())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json, to_value};

    use super::*;

    /// In a rolling upgrade, either end may be 0.3.0.
    #[test]
    fn the_request_and_the_events_keep_their_json() {
        let request = json!({
            "pod": "web", "clients": ["10.0.0.1"], "namespace": "shop", "name": "cart",
            "rcode": ["servfail", "BADVERS"], "slower_than": {"secs": 1, "nanos": 0}, "tally": true,
        });
        let filter: QueryFilter = from_value(request.clone()).unwrap();
        assert_eq!(to_value(&filter).unwrap(), request);
        let expected = EventFilter {
            clients: vec![[10, 0, 0, 1].into()],
            rcodes: vec![Rcode::SERVFAIL, Rcode::BADVERS],
            name_part: Some("cart".to_owned()),
            slower_than: Some(Duration::from_secs(1)),
            ..EventFilter::default()
        };
        assert_eq!(filter.for_workers(), expected);

        let line = json!({
            "time": "2026-01-01T00:00:00.000Z", "client": "10.0.0.1", "pod": "shop/web-1",
            "name": "cart.", "type": "A", "rcode": "SERVFAIL", "source": "upstream",
            "reason": "upstream_timeout", "protocol": "udp", "ms": 2000.5, "search_miss": false,
        });
        for event in [
            json!({"query": line}),
            json!({"queries": [line, 3]}),
            json!({"missed": 7}),
        ] {
            let read: TailEvent = from_value(event.clone()).unwrap();
            assert_eq!(to_value(read).unwrap(), event);
        }
        let mut line: QueryLine = from_value(line).unwrap();
        assert_eq!(filter.wants(&line), Some(true));
        line.pod = None;
        assert_eq!(filter.wants(&line), None);
        NO_REPLY.clone_into(&mut line.rcode);
        assert_eq!(filter.wants(&line), Some(false));
    }
}
