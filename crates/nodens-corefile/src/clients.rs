//! What a Corefile sets for each block, and nodens once for all: who may ask, what is logged, the
//! size of replies, and the search path.

use std::collections::HashSet;

use super::draft::Draft;
use super::plugins::Log;
use super::servers::{Outcome, Servers};
use super::translation::Settings;
use super::zone::Zone;

pub(super) fn translate<'a>(servers: &Servers<'a>, draft: &mut Draft<'a>) {
    let zones = draft.boundaries();
    allow(servers, &zones, draft);
    query_log(servers, &zones, draft);

    let sizes = || {
        servers
            .all
            .iter()
            .filter_map(|server| server.plugins.bufsize)
    };
    if let Some((least, origin)) = sizes().min_by_key(|&(size, _)| size) {
        draft.set(origin, "max-udp-size", least);
        for (_, directive) in sizes().filter(|&(size, _)| size != least) {
            draft
                .remarks
                .minor(directive, "nodens has one size, and takes the least");
        }
    }
    if let Some(origin) = servers
        .all
        .iter()
        .find_map(|server| server.plugins.autopath)
    {
        draft.set(origin, "search-shortcut", true);
        let why = "search-shortcut needs watch-pods, which is watchPods in the chart";
        draft.remarks.note(origin, why);
    }
}

/// Only a list that guards every zone is `allow`.
fn allow<'a>(servers: &Servers<'a>, zones: &[Zone], draft: &mut Draft<'a>) {
    let lists = || {
        servers
            .all
            .iter()
            .flat_map(|server| &server.plugins.allow_lists)
    };
    let Some(first) = lists().next() else {
        return;
    };
    let is_guarded = |zone: &Zone| {
        let mut own = servers
            .owner(zone)
            .into_iter()
            .flat_map(|server| &server.plugins.allow_lists);
        own.any(|list| zone.is_in(&list.zones))
            || matches!(servers.outcome(zone), Outcome::Blocked("refuse", _))
    };
    if lists().all(|list| list.networks == first.networks) && zones.iter().all(is_guarded) {
        return draft.set(first.directive, "allow", first.networks.clone());
    }
    for list in lists() {
        let why = "allow holds for every zone, and this list does not";
        draft.remarks.lost(list.directive, why);
    }
}

/// The narrowest filter that lets through all that any block logs.
fn query_log<'a>(servers: &Servers<'a>, zones: &[Zone], draft: &mut Draft<'a>) {
    let rule = |zone: &Zone| {
        let mut logs = servers.owner(zone)?.plugins.logs.iter();
        logs.find(|log| zone.is_in(&log.zones))
    };
    let logs: Vec<_> = zones.iter().filter_map(rule).collect();
    let Some(first) = logs.first() else {
        return;
    };
    let rcodes = Log::rcodes(&logs);
    let mut tops = HashSet::new();
    let mut names = Vec::new();
    let mut is_exact = true;
    for zone in zones {
        let is_covered = zone.ancestors().any(|above| tops.contains(&above));
        let log = rule(zone);
        is_exact &= log.map_or(!is_covered, |log| Log::rcodes(&[log]) == rcodes);
        if log.is_some() && !is_covered {
            tops.insert(zone.clone());
            names.push(zone.to_string());
        }
    }
    if !is_exact {
        let why = "nodens has one filter for all zones, and logs more than CoreDNS does";
        draft.remarks.minor(first.directive, why);
    }
    let mut filter = Settings::new();
    filter.extend(rcodes.map(|rcodes| ("rcodes".to_owned(), rcodes.into())));
    filter.extend((!tops.contains(&Zone::ROOT)).then(|| ("names".to_owned(), names.into())));
    if filter.is_empty() {
        draft.set(first.directive, "query-log", true);
    } else {
        draft.set(first.directive, "query-log", filter);
    }
}
