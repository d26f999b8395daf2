//! Finding the addresses of the servers that the `kube-dns` ConfigMap gives by name.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use nodens_explain::{Resolver, TraceMode};
use nodens_wire::{Name, Question, Section, Type};
use tokio::task::JoinSet;

/// The cache keeps most of these look-ups from an upstream.
const INTERVAL: Duration = Duration::from_secs(5);
const INTERVAL_WHILE_UNKNOWN: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct ServerNames {
    names: HashMap<Name, Lookup>,
    running: JoinSet<(Name, Vec<IpAddr>)>,
}

struct Lookup {
    /// `None` while one runs.
    due: Option<Instant>,
    has_failed: bool,
}

impl ServerNames {
    /// Starts the look-ups that are due. They can take seconds, so nothing waits for them.
    pub(crate) fn start(&mut self, wanted: &HashSet<Name>, resolver: &Resolver) {
        let now = Instant::now();
        self.names.retain(|name, _| wanted.contains(name));
        for name in wanted {
            let lookup = self.names.entry(name.clone()).or_insert(Lookup {
                due: Some(now),
                has_failed: false,
            });
            if lookup.due.take_if(|due| *due <= now).is_some() {
                self.running.spawn(resolve(resolver.clone(), name.clone()));
            }
        }
    }

    /// Waits until a server's addresses are found. One that is not found keeps those it had.
    pub(crate) async fn found(&mut self) -> (Name, Vec<IpAddr>) {
        while let Some(Ok((name, addresses))) = self.running.join_next().await {
            let Some(lookup) = self.names.get_mut(&name) else {
                continue;
            };
            let had_failed = std::mem::replace(&mut lookup.has_failed, addresses.is_empty());
            if !lookup.has_failed {
                lookup.due = Some(Instant::now() + INTERVAL);
                return (name, addresses);
            }
            lookup.due = Some(Instant::now() + INTERVAL_WHILE_UNKNOWN);
            if !had_failed {
                tracing::warn!(
                    "no address is found for {name}, a server in stubDomains; it is tried again"
                );
            }
        }
        std::future::pending().await
    }
}

/// As a client would get them: from hosts, the cluster's names or a route.
async fn resolve(resolver: Resolver, name: Name) -> (Name, Vec<IpAddr>) {
    let mut addresses = Vec::new();
    for qtype in [Type::A, Type::AAAA] {
        let question = Question::new(name.clone(), qtype);
        let Some((answer, _)) = resolver.trace(&question, None, TraceMode::Ask).await.reply else {
            continue;
        };
        let records = answer
            .records(&name)
            .filter(|(section, record)| *section == Section::Answer && record.rtype == qtype);
        addresses.extend(records.filter_map(|(_, record)| {
            (<[u8; 4]>::try_from(record.rdata).map(IpAddr::from))
                .or_else(|_| <[u8; 16]>::try_from(record.rdata).map(IpAddr::from))
                .ok()
        }));
    }
    // In one order, or each look-up could change the route and empty its cache.
    addresses.sort_unstable();
    (name, addresses)
}
