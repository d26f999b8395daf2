//! Who asks what: the server's live queries, with a pod's name put to each.

use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use nodens_config::EventFilter;
use nodens_resolve::Source;
use nodens_server::{Names, QueryEvent, Server, Subscription};
use nodens_wire::{Rcode, Transport};
use nodens_zone::{Pods, Zone};

use super::clients::Clients;
use nodens_control::query_line::{QueryFilter, QueryLine, TailEvent};

/// What an observer needs. Making one attaches nothing.
#[derive(Clone)]
pub(crate) struct QueryObserver {
    pub server: Arc<Server>,
    pub zone: Arc<ArcSwap<Zone>>,
    pub pods: Arc<ArcSwapOption<Pods>>,
}

pub(crate) struct QueryFeed {
    pub(super) from: QueryObserver,
    pub(super) subscription: Subscription,
    pub(super) clients: Clients,
}

impl QueryObserver {
    pub(crate) fn attach(&self, filter: EventFilter) -> QueryFeed {
        QueryFeed {
            from: self.clone(),
            subscription: self.server.queries_that_pass(filter),
            clients: Clients::default(),
        }
    }
}

impl QueryFeed {
    pub(crate) async fn next(&mut self, filter: &QueryFilter) -> TailEvent {
        loop {
            match self.subscription.next().await {
                Err(missed) => return TailEvent::Missed(missed),
                Ok(event) => {
                    let line = self.describe(&event);
                    if filter.passes(&line) {
                        return TailEvent::Query(Box::new(line));
                    }
                }
            }
        }
    }

    /// One event, or with the filter's `tally` all that have gathered.
    pub(crate) async fn next_events(&mut self, filter: &QueryFilter) -> Vec<TailEvent> {
        if !filter.tally {
            return vec![self.next(filter).await];
        }
        match self.subscription.next_tally(Names::Apart).await {
            Err(missed) => vec![TailEvent::Missed(missed)],
            Ok(rows) => (rows.iter())
                .map(|(event, count)| (self.describe(event), *count))
                .filter(|(line, _)| filter.passes(line))
                .map(|(line, count)| TailEvent::Queries(Box::new(line), count))
                .collect(),
        }
    }

    fn describe(&mut self, event: &QueryEvent) -> QueryLine {
        let zone = self.from.zone.load();
        let config = self.from.server.config();
        let under_node_suffix = config.node_search.iter().any(|suffix| {
            event
                .name
                .below(suffix)
                .is_some_and(|front| front.count() > 1)
        });
        let source = match event.source {
            Source::Rejected if event.is_drop() => "dropped",
            Source::Rejected => "refused",
            Source::Hosts => "hosts",
            Source::Local => "local",
            Source::Route => "route",
            Source::Zone => "zone",
            Source::CachedSuccess | Source::CachedNegative => "cache",
            Source::Stale => "stale",
            Source::Upstream => "upstream",
            Source::Shortcut => "shortcut",
        };
        QueryLine {
            time: humantime::format_rfc3339_millis(event.time).to_string(),
            node: None,
            client: event.client,
            pod: self
                .clients
                .name(event.client, &zone, self.from.pods.load().as_deref()),
            name: event.name.to_string(),
            qtype: event.qtype.to_string(),
            rcode: if event.is_drop() {
                "NONE".to_owned()
            } else {
                event.rcode.to_string()
            },
            source: source.to_owned(),
            reason: event.reason.map(|reason| reason.label().to_owned()),
            protocol: if event.transport == Transport::Udp {
                "udp"
            } else {
                "tcp"
            }
            .to_owned(),
            ms: (event.took.as_secs_f64() * 1e6).round() / 1e3,
            search_miss: event.rcode == Rcode::NXDOMAIN
                && (under_node_suffix || zone.is_search_miss(&config.zone, &event.name)),
        }
    }
}
