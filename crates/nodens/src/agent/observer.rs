//! Who asks what: the server's live queries, with a pod's name put to each.

use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use nodens_server::{Reader, Seen, Server, Source};
use nodens_wire::{Rcode, Transport};
use nodens_zone::{Pods, Zone};

use super::clients::Clients;
use crate::control::query_line::{QueryFilter, QueryLine, TailEvent};

/// What an observer needs. Making one attaches nothing.
#[derive(Clone)]
pub(crate) struct QueryObserver {
    pub server: Arc<Server>,
    pub zone: Arc<ArcSwap<Zone>>,
    pub pods: Arc<ArcSwapOption<Pods>>,
}

pub(crate) struct QueryFeed {
    pub(super) from: QueryObserver,
    pub(super) reader: Reader,
    pub(super) clients: Clients,
}

impl QueryObserver {
    pub(crate) fn attach(&self) -> QueryFeed {
        QueryFeed {
            from: self.clone(),
            reader: self.server.queries(),
            clients: Clients::default(),
        }
    }
}

impl QueryFeed {
    pub(crate) async fn next(&mut self, filter: &QueryFilter) -> TailEvent {
        loop {
            match self.reader.next().await {
                Err(missed) => return TailEvent::Missed(missed),
                Ok(seen) => {
                    let line = self.describe(&seen);
                    if filter.passes(&line) {
                        return TailEvent::Query(line);
                    }
                }
            }
        }
    }

    fn describe(&mut self, seen: &Seen) -> QueryLine {
        let zone = self.from.zone.load();
        let policy = self.from.server.policy();
        let under_node_suffix = policy.node_search.iter().any(|suffix| {
            seen.name
                .below(suffix)
                .is_some_and(|front| front.count() > 1)
        });
        let source = match seen.source {
            Source::Rejected => "refused",
            Source::Hosts => "hosts",
            Source::Zone => "zone",
            Source::CachedSuccess | Source::CachedDenial => "cache",
            Source::Stale => "stale",
            Source::Upstream => "upstream",
            Source::Shortcut => "shortcut",
        };
        QueryLine {
            time: humantime::format_rfc3339_millis(seen.time).to_string(),
            client: seen.client,
            pod: self
                .clients
                .name(seen.client, &zone, self.from.pods.load().as_deref()),
            name: seen.name.to_string(),
            qtype: seen.qtype.to_string(),
            rcode: seen.rcode.to_string(),
            source: source.to_owned(),
            protocol: if seen.transport == Transport::Udp {
                "udp"
            } else {
                "tcp"
            }
            .to_owned(),
            ms: (seen.took.as_secs_f64() * 1e6).round() / 1e3,
            search_miss: seen.rcode == Rcode::NXDOMAIN
                && (under_node_suffix || zone.is_search_miss(&policy.rules, &seen.name)),
        }
    }
}
