//! The summary of failures, and of what DNS policies do, in the log. `nodens history` reads it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use nodens_control::summary::{LEFT_OUT, MESSAGE};
use nodens_resolve::{Candidate, ClusterNames, Restriction, Scope};
use nodens_server::{ClientFailures, Failure};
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
        add_client(observer, client, failures, &mut counts);
    }
    let mut lines = 0;
    for (workload, (reason, policy, name), count) in fair_share(counts) {
        tracing::warn!(workload, name, reason, policy, count, "{MESSAGE}");
        lines += 1;
    }
    lines
}

fn add_client(
    observer: &QueryObserver,
    client: IpAddr,
    failures: ClientFailures,
    counts: &mut Counts,
) {
    let at = failures.first_at;
    let sender = observer.sender(client, at);
    let workload = sender.workload.or(sender.pod).unwrap_or(client.to_string());
    let (config, zone) = (observer.server.config(), observer.zone.load());
    // The pod may have been one of several when it asked.
    let pods = observer.server.clients.pods.load();
    let pod = pods.as_ref().and_then(|pods| pods.owner(client, at));
    let scope = pod.and_then(|pod| Scope::new(&config.policies, &[Candidate::Pod(pod)], &zone));
    let policies = |reason: Reason, name: Option<&Name>| -> Vec<Option<String>> {
        let is_audit = matches!(reason, Reason::PolicyWouldDeny | Reason::PolicyWouldHide);
        let stops = |it: &&Restriction| match reason {
            _ if it.policy.is_audit != is_audit => false,
            Reason::PolicyDenies | Reason::PolicyWouldDeny => {
                it.policy.outside.is_some() && name.is_none_or(|name| it.forbids(name))
            }
            _ => match name.filter(|name| config.zone.domain_of(name).is_some()) {
                Some(name) => it.hides(name, &zone, &config.zone),
                None => it.policy.cluster != ClusterNames::All,
            },
        };
        let found = scope.iter().flat_map(Scope::restrictions).filter(stops);
        let mut found: Vec<_> = found
            .filter(|_| reason.is_of_policy())
            .map(|it| Some(it.policy.name.clone()))
            .collect();
        if found.is_empty() && !(is_audit && pod.is_some()) {
            found.push(None);
        }
        found
    };
    // A name under a search domain was asked for itself if the search path has made a longer one of it.
    let all: Vec<_> = failures.failures.iter().map(|it| it.name.clone()).collect();
    let is_typed = |name: &Name| {
        let front = &name.as_bytes()[..name.as_bytes().len() - 1];
        (all.iter()).any(|other| other.len() > front.len() + 1 && other.starts_with(front))
    };
    let named = failures.failures.into_iter().map(
        |Failure {
             name,
             reason,
             count,
         }| (Name::from_wire(&name), reason, count),
    );
    let unnamed = failures
        .left_out
        .into_iter()
        .map(|(reason, count)| (None, reason, count));
    for (name, reason, count) in named.chain(unnamed) {
        let is_noise = |name| {
            reason == Reason::PolicyDenies
                && observer.is_search_miss(name, client, at)
                && !is_typed(name)
        };
        if name.as_ref().is_some_and(is_noise) {
            continue;
        }
        let text = name
            .as_ref()
            .map_or(LEFT_OUT.to_owned(), ToString::to_string);
        for policy in policies(reason, name.as_ref()) {
            let own = counts.entry(workload.clone()).or_default();
            *own.entry((reason.label(), policy, text.clone()))
                .or_default() += count;
        }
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
