//! The `ndots` that would save a workload most queries.
//!
//! A name with as many dots as `ndots` is tried as it stands first. That saves the whole search for
//! an outside name. A name that is found by the search then takes one more query with glibc, and is
//! not found at all with musl.

use std::collections::{BTreeMap, HashMap};

use nodens_control::query_line::QueryLine;
use serde::Serialize;

/// The kubelet's default, above which nothing is advised.
const USUAL: usize = 5;
/// Of all workloads together. Later names count as queries that cannot be saved.
const MAX_NAMES: usize = 100_000;

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Advice {
    pub workload: String,
    pub ndots: usize,
    pub saved_percent: u64,
    /// The names that musl would no longer find.
    pub breaks: Vec<String>,
}

#[derive(Default)]
struct Asked {
    count: u64,
    exists: bool,
    /// What the pod was given, if this name is the first of a search.
    typed: Option<String>,
}

#[derive(Default)]
pub(super) struct Searches {
    /// For each workload, all its queries and its names.
    workloads: HashMap<String, (u64, BTreeMap<String, Asked>)>,
    names: usize,
}

impl Searches {
    pub(super) fn add(&mut self, workload: String, line: &QueryLine, count: u64) {
        if self.names >= MAX_NAMES && !self.workloads.contains_key(&workload) {
            return;
        }
        let (total, names) = self.workloads.entry(workload).or_default();
        *total += count;
        let is_new = !names.contains_key(&line.name);
        self.names += usize::from(is_new);
        if is_new && self.names > MAX_NAMES || line.source == "shortcut" {
            return;
        }
        let asked = names.entry(line.name.clone()).or_default();
        asked.count += count;
        asked.exists |= line.rcode == "NOERROR";
        asked.typed.clone_from(&line.typed);
    }

    /// For those that would save any, with the largest saving first.
    pub(super) fn advice(&self) -> Vec<Advice> {
        let advise = |(workload, (total, names)): (&String, &(u64, _))| {
            let lookups = lookups(names);
            let with = |ndots| {
                lookups
                    .iter()
                    .filter(move |(typed, _)| dots(typed) >= ndots)
            };
            let saved = |ndots| with(ndots).map(|(_, saved)| saved).sum::<i64>();
            let ndots = (1..=USUAL).max_by_key(|&ndots| (saved(ndots), ndots))?;
            let saved = u64::try_from(saved(ndots))
                .ok()
                .filter(|&saved| saved > 0)?;
            let breaks = with(ndots).filter(|(_, saved)| *saved < 0);
            let advice = Advice {
                workload: workload.clone(),
                ndots,
                saved_percent: (saved * 100 + total / 2) / total,
                breaks: breaks
                    .map(|(typed, _)| typed.trim_end_matches('.').to_owned())
                    .collect(),
            };
            Some((saved, advice))
        };
        let mut all: Vec<_> = self.workloads.iter().filter_map(advise).collect();
        all.sort_by(|a, b| (b.0, &a.1.workload).cmp(&(a.0, &b.1.workload)));
        all.into_iter().map(|(_, advice)| advice).collect()
    }
}

fn dots(name: &str) -> usize {
    name.matches('.').count().saturating_sub(1)
}

/// Each name that the workload looks up, with the queries that it would save if it were tried as it
/// stands first. The figure is negative for a name that only the search finds.
fn lookups<'a>(names: &'a BTreeMap<String, Asked>) -> Vec<(&'a str, i64)> {
    let signed = |count: u64| i64::try_from(count).unwrap_or(i64::MAX);
    let searches = names.values().filter(|asked| !asked.exists);
    let searches: BTreeMap<_, _> = searches
        .filter_map(|it| Some((it.typed.as_deref()?, it.count)))
        .collect();
    // Those that a name starts with, from the longest to the shortest.
    let searches_of = |name: &'a str| {
        let fronts = name.rmatch_indices('.').map(move |(at, _)| &name[..=at]);
        fronts.filter_map(|front| searches.get_key_value(front))
    };
    let mut misses = HashMap::<&str, u64>::new();
    let mut lookups = Vec::new();
    for (name, asked) in names.iter().filter(|(_, asked)| !asked.exists) {
        if let Some((&typed, _)) = searches_of(name).next() {
            *misses.entry(typed).or_default() += asked.count;
        }
    }
    for (name, asked) in names.iter().filter(|(_, asked)| asked.exists) {
        let mut unexplained = asked.count;
        for (&typed, &count) in searches_of(name) {
            let saved = if typed == name {
                signed(misses.get(typed).copied().unwrap_or(0))
            } else if names.get(typed).is_some_and(|it| it.exists) {
                continue;
            } else {
                -signed(count)
            };
            lookups.push((typed, saved));
            unexplained = unexplained.saturating_sub(count);
        }
        // The first name of its search exists.
        if let Some(typed) = asked.typed.as_deref().filter(|_| unexplained > 0) {
            lookups.push((typed, -signed(unexplained)));
        }
    }
    lookups
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a pod in `shop` asks to look `typed` up, `times` times, if only `found` exists.
    fn look_up(searches: &mut Searches, typed: &str, found: &str, times: u64) {
        for suffix in [
            "shop.svc.cluster.local.",
            "svc.cluster.local.",
            "cluster.local.",
            "",
        ] {
            let name = format!("{typed}.{suffix}");
            let line = serde_json::json!({
                "time": "", "client": "10.0.0.1", "name": name, "type": "A", "source": "zone", "protocol": "udp", "ms": 0.0,
                "search_miss": false, "rcode": if name == found { "NOERROR" } else { "NXDOMAIN" },
                "typed": name.strip_suffix("shop.svc.cluster.local.").filter(|front| !front.is_empty()),
            });
            searches.add(
                "web".to_owned(),
                &serde_json::from_value(line).unwrap(),
                times,
            );
            if name == found {
                return;
            }
        }
    }

    #[test]
    fn the_best_ndots_is_the_highest_that_saves_most_and_names_what_it_would_break() {
        let mut searches = Searches::default();
        let mut advice_after = |typed, found, times| {
            look_up(&mut searches, typed, found, times);
            (searches.advice().pop()).map(|it| (it.ndots, it.saved_percent, it.breaks.join(" ")))
        };
        assert_eq!(advice_after("db", "db.shop.svc.cluster.local.", 10), None);
        assert_eq!(
            advice_after("api.example.com", "api.example.com.", 10),
            Some((2, 60, String::new()))
        );
        assert_eq!(
            advice_after("cart.blog", "cart.blog.svc.cluster.local.", 5),
            Some((2, 50, String::new()))
        );
        assert_eq!(
            advice_after(
                "db.shop.svc.cluster.local",
                "db.shop.svc.cluster.local.",
                10
            ),
            Some((2, 60, String::new()))
        );
        assert_eq!(
            advice_after("example.org", "example.org.", 20),
            Some((1, 64, "cart.blog".to_owned()))
        );
        assert_eq!(
            advice_after("db-1.db", "db-1.db.shop.svc.cluster.local.", 1)
                .unwrap()
                .2,
            "cart.blog db-1.db"
        );
        // One name in two spellings.
        advice_after(
            "pay.till.svc.cluster.local",
            "pay.till.svc.cluster.local.",
            1,
        );
        let advice = advice_after("pay.till.svc", "pay.till.svc.cluster.local.", 1);
        assert_eq!(advice.unwrap().2, "cart.blog db-1.db pay.till.svc");
    }
}
