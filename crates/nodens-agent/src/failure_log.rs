//! The summary of failures, and of what DNS policies do, in the log. `nodens history` reads it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use nodens_control::summary::{LEFT_OUT, MESSAGE};
use nodens_resolve::{Candidate, ClusterNames, Restriction, Scope};
use nodens_server::Failure;
use nodens_wire::{Name, Reason};

use crate::observer::QueryObserver;

/// Long enough for the API to show a new pod's address.
const DELAY: Duration = Duration::from_secs(5);
/// Of one summary. A workload gets its first line in any case.
const MAX_LINES: usize = 120;
/// The pause after a summary, for each of its lines.
const PAUSE: Duration = Duration::from_millis(500);

/// A reason's label, a policy, and a name or [`LEFT_OUT`].
type Key = (&'static str, Option<String>, String);
/// By workload.
type Counts = BTreeMap<String, BTreeMap<Key, u64>>;

/// It sleeps while nothing fails.
pub(crate) async fn run(observer: QueryObserver) {
    loop {
        observer.server.any_failure().await;
        tokio::time::sleep(DELAY).await;
        let lines = write(&observer);
        tokio::time::sleep(PAUSE * lines).await;
    }
}

/// Returns how many lines that took.
pub(crate) fn write(observer: &QueryObserver) -> u32 {
    let mut counts = Counts::new();
    for (client, failures) in observer.server.take_failures() {
        for failure in &failures {
            if !is_noise(observer, client, failure, &failures) {
                add(observer, client, failure, &mut counts);
            }
        }
    }
    let mut lines = 0;
    for (workload, (reason, policy, name), count) in fair_share(counts) {
        tracing::warn!(workload, name, reason, policy, count, "{MESSAGE}");
        lines += 1;
    }
    lines
}

/// Whether a policy has denied a name that only the search path made. One that was asked for itself
/// shows by the longer names that were made of it.
fn is_noise(observer: &QueryObserver, client: IpAddr, failure: &Failure, all: &[Failure]) -> bool {
    let Some(wire) = failure
        .name
        .as_deref()
        .filter(|_| failure.reason == Reason::PolicyDenies)
    else {
        return false;
    };
    let mut others = all.iter().filter_map(|it| it.name.as_deref());
    Name::from_wire(wire)
        .is_some_and(|name| observer.is_search_miss(&name, client, failure.first_at))
        && !others
            .any(|other| other.len() > wire.len() && other.starts_with(&wire[..wire.len() - 1]))
}

fn add(observer: &QueryObserver, client: IpAddr, failure: &Failure, counts: &mut Counts) {
    let (at, reason) = (failure.first_at, failure.reason);
    let workload = |at| {
        let sender = observer.sender(client, at);
        sender.workload.or(sender.pod)
    };
    // The address may have passed to another pod meanwhile.
    let workload = workload(at).filter(|first| Some(first) == workload(failure.last_at).as_ref());
    let workload = workload.unwrap_or(client.to_string());
    let (config, zone) = (observer.server.config(), observer.zone.load());
    // The pod may have been one of several when it asked.
    let pods = observer.server.clients.pods.load();
    let pod = pods.as_ref().and_then(|pods| pods.owner(client, at));
    let scope = pod.and_then(|pod| Scope::new(&config.policies, &[Candidate::Pod(pod)], &zone));
    let name = failure.name.as_deref().and_then(Name::from_wire);
    let is_audit = matches!(reason, Reason::PolicyWouldDeny | Reason::PolicyWouldHide);
    let stops = |it: &&Restriction| match reason {
        _ if !reason.is_of_policy() || it.policy.is_audit != is_audit => false,
        Reason::PolicyDenies | Reason::PolicyWouldDeny => {
            it.policy.outside.is_some() && name.as_ref().is_none_or(|name| it.forbids(name))
        }
        _ => match (name.as_ref()).filter(|name| config.zone.domain_of(name).is_some()) {
            Some(name) => it.hides(name, &zone, &config.zone),
            None => it.policy.cluster != ClusterNames::All,
        },
    };
    let policies = scope.iter().flat_map(Scope::restrictions).filter(stops);
    let mut policies: Vec<_> = policies.map(|it| Some(it.policy.name.clone())).collect();
    if policies.is_empty() && !(is_audit && pod.is_some()) {
        policies.push(None);
    }
    let text = name.map_or(LEFT_OUT.to_owned(), |name| name.to_string());
    for policy in policies {
        let own = counts.entry(workload.clone()).or_default();
        *own.entry((reason.label(), policy, text.clone()))
            .or_default() += failure.count;
    }
}

/// Every workload may have as many lines as any other, for its commonest names. The rest of its
/// queries are added up for each reason.
fn fair_share(counts: Counts) -> Vec<(String, Key, u64)> {
    let fits = |share: &usize| {
        counts
            .values()
            .map(|own| own.len().min(*share))
            .sum::<usize>()
            <= MAX_LINES
    };
    let share = (1..=MAX_LINES).take_while(fits).last().unwrap_or(1);
    let mut lines = Vec::new();
    for (workload, own) in counts {
        let mut commonest = Vec::from_iter(own);
        commonest.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let mut kept = BTreeMap::<_, u64>::new();
        let mut named = 0;
        for ((reason, policy, name), count) in commonest {
            named += usize::from(name != LEFT_OUT);
            let name = if named <= share {
                name
            } else {
                LEFT_OUT.to_owned()
            };
            *kept.entry((reason, policy, name)).or_default() += count;
        }
        lines.extend(
            kept.into_iter()
                .map(|(key, count)| (workload.clone(), key, count)),
        );
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_takes_no_line_from_a_quiet_workload_and_every_query_is_counted() {
        let names = |count: u64| {
            (0..count)
                .map(|n| (("timeout", None, format!("{n}.")), 1 + n))
                .collect()
        };
        let counts = Counts::from([
            ("flood".to_owned(), names(1000)),
            ("quiet".to_owned(), names(3)),
        ]);
        let lines = fair_share(counts);
        assert_eq!(lines.len(), MAX_LINES + 1);
        assert_eq!(lines.iter().filter(|line| line.0 == "quiet").count(), 3);
        assert_eq!(lines.iter().map(|line| line.2).sum::<u64>(), 500_500 + 6);
    }
}
