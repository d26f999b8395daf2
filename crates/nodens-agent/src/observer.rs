//! Describing the server's live queries for people, with the pod that sent each.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use arc_swap::ArcSwap;
use nodens_control::query_line::{NO_REPLY, QueryLine};
use nodens_resolve::{ServerConfig, Source};
use nodens_server::{QueryEvent, Server};
use nodens_wire::{Name, Rcode, Transport};
use nodens_zone::Zone;

use crate::clients::{self, Sender};

/// Each reader of queries has a copy of its own.
#[derive(Clone)]
pub(crate) struct QueryObserver {
    pub server: Arc<Server>,
    pub zone: Arc<ArcSwap<Zone>>,
}

/// A name in wire format, and what follows it.
fn split_name(names: &[u8]) -> (Option<Name>, &[u8]) {
    let mut end = 0;
    while let Some(&len @ 1..) = names.get(end) {
        end += usize::from(len) + 1;
    }
    let (name, rest) = names.split_at_checked(end + 1).unwrap_or_default();
    (Name::from_wire(name), rest)
}

/// What a pod was given to look up, if `name` is the first that its search path makes of that.
fn typed(name: &Name, pod: &str, config: &ServerConfig) -> Option<String> {
    let (namespace, _) = pod.split_once('/')?;
    let own = (config.zone.domain).child([namespace.as_bytes(), b"svc"])?;
    let typed = Name::ROOT.child(name.below(&own)?)?;
    (typed != Name::ROOT).then(|| typed.to_string())
}

impl QueryObserver {
    pub(crate) fn sender(&self, client: IpAddr, at: Instant) -> Sender {
        clients::sender(client, at, &self.server.clients, &self.zone.load())
    }

    /// Whether the client probably made this name, which does not exist, by adding a suffix of its search list.
    pub(crate) fn is_search_miss(&self, name: &Name, client: IpAddr, at: Instant) -> bool {
        let (config, pods) = (self.server.config(), self.server.clients.pods.load());
        let search = (pods.as_ref()).and_then(|pods| pods.owner(client, at)?.search.as_ref());
        let mut suffixes =
            (config.node_search.iter()).chain(search.iter().flat_map(|it| &it.domains));
        suffixes.any(|suffix| name.below(suffix).is_some_and(|front| front.count() > 1))
            || self.zone.load().is_search_miss(&config.zone, name)
    }

    /// `names` are those of [`nodens_server::QueryBatch::events`].
    pub(crate) fn describe(&self, event: &QueryEvent, names: &[u8]) -> QueryLine {
        let QueryEvent { kind, ended, took } = *event;
        let (name, rest) = split_name(names);
        let (name, target) = (
            name.unwrap_or(Name::ROOT),
            split_name(rest).0.filter(|_| !rest.is_empty()),
        );
        let config = self.server.config();
        let Sender { pod, workload } = self.sender(kind.client, ended);
        let search_miss =
            kind.rcode == Rcode::NXDOMAIN && self.is_search_miss(&name, kind.client, ended);
        let looked_up = target.as_ref().unwrap_or(&name);
        let in_cluster = kind.source != Source::Zone && config.zone.domain_of(looked_up).is_some();
        let source = match kind.source {
            Source::Rejected if kind.is_drop() => "dropped",
            Source::Rejected => "refused",
            Source::Hosts => "hosts",
            Source::Local => "local",
            Source::Route => "route",
            Source::Acl => "acl",
            Source::Policy => "policy",
            Source::Zone => "zone",
            Source::CachedSuccess | Source::CachedNegative => "cache",
            Source::Stale => "stale",
            Source::Upstream => "upstream",
            Source::Shortcut => "shortcut",
        };
        QueryLine {
            time: humantime::format_rfc3339_millis(SystemTime::now() - ended.elapsed()).to_string(),
            node: None,
            client: kind.client,
            typed: pod.as_ref().and_then(|pod| typed(&name, pod, &config)),
            pod,
            workload,
            name: name.to_string(),
            target: target.as_ref().map(ToString::to_string),
            in_cluster,
            qtype: kind.qtype.to_string(),
            rcode: if kind.is_drop() {
                NO_REPLY.to_owned()
            } else {
                kind.rcode.to_string()
            },
            source: source.to_owned(),
            reason: kind.reason.map(|reason| reason.label().to_owned()),
            protocol: if kind.transport == Transport::Udp {
                "udp"
            } else {
                "tcp"
            }
            .to_owned(),
            ms: (took.as_secs_f64() * 1e6).round() / 1e3,
            search_miss,
        }
    }
}
