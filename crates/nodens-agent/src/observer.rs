//! Describing the server's live queries for people, with the pod that sent each.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::{ArcSwap, ArcSwapOption};
use nodens_control::query_line::{NO_REPLY, QueryLine};
use nodens_resolve::Source;
use nodens_server::{QueryEvent, Server};
use nodens_wire::{Name, Rcode, Transport};
use nodens_zone::{Pods, Zone};

use crate::clients;

/// Each reader of queries has a copy of its own.
#[derive(Clone)]
pub(crate) struct QueryObserver {
    pub server: Arc<Server>,
    pub zone: Arc<ArcSwap<Zone>>,
    pods: Arc<ArcSwapOption<Pods>>,
    /// The main loop keeps them up to date.
    pub node_addresses: Arc<ArcSwap<Vec<IpAddr>>>,
}

impl QueryObserver {
    pub(crate) fn new(
        server: Arc<Server>,
        zone: Arc<ArcSwap<Zone>>,
        pods: Arc<ArcSwapOption<Pods>>,
    ) -> Self {
        Self {
            server,
            zone,
            pods,
            node_addresses: Arc::default(),
        }
    }

    pub(crate) fn pod_name(&self, client: IpAddr) -> Option<String> {
        clients::name(
            client,
            &self.node_addresses.load(),
            &self.zone.load(),
            self.pods.load().as_deref(),
        )
    }

    /// `name` is in wire format.
    pub(crate) fn describe(&self, event: &QueryEvent, name: &[u8]) -> QueryLine {
        let QueryEvent { kind, ended, took } = *event;
        let name = Name::from_wire(name).unwrap_or(Name::ROOT);
        let zone = self.zone.load();
        let config = self.server.config();
        let under_node_suffix = config
            .node_search
            .iter()
            .any(|suffix| name.below(suffix).is_some_and(|front| front.count() > 1));
        let source = match kind.source {
            Source::Rejected if kind.is_drop() => "dropped",
            Source::Rejected => "refused",
            Source::Hosts => "hosts",
            Source::Local => "local",
            Source::Route => "route",
            Source::Acl => "acl",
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
            pod: self.pod_name(kind.client),
            name: name.to_string(),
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
            search_miss: kind.rcode == Rcode::NXDOMAIN
                && (under_node_suffix || zone.is_search_miss(&config.zone, &name)),
        }
    }
}
