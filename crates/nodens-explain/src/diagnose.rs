//! From the server's own trace of one question to its explanation.

use crate::Trace;
use crate::corefile::by_corefile;
use crate::policy::by_policy;
use nodens_cache::{Freshness, Via};
use nodens_forward::Report;
use nodens_resolve::{MAX_SYNC_WAIT, RouteAction, RouteRule, ServerConfig, Source};
use nodens_wire::{Answer, Name, Question, Rcode, Reason, Section, Type};
use nodens_zone::{Cause, Lookup, Sourced};

use nodens_control::explanation::{
    CauseCode, Explanation, Record, RouteReport, UpstreamReport, Verdict,
};

pub(super) fn diagnose(question: &Question, trace: &Trace) -> Explanation {
    let Trace {
        zone,
        config,
        hops,
        reply,
        reason,
        forwarded,
        corefile_line,
        ..
    } = trace;
    let source = reply.as_ref().map(|&(_, source)| source);
    let (sourced, mut notes, mut cause) = along_the_chain(question, trace, source);
    let was_routed = source == Some(Source::Route) || matches!(forwarded, Some((Via::Routes, _)));
    if let Some(hop) = hops.last().filter(|_| was_routed) {
        by_route(config, &hop.name, question.qtype, &mut cause, &mut notes);
    }
    by_corefile(trace, &mut cause, &mut notes);
    let relayed = !matches!(
        source,
        Some(
            Source::Zone
                | Source::Hosts
                | Source::Local
                | Source::Route
                | Source::Acl
                | Source::Policy
        )
    );
    let is_held = *reason == Some(Reason::SyncTimeout);
    if is_held {
        notes.push(format!(
            "the cluster's DNS denies this name, but may not know it: a client's query waits up to {} s for the list, and then gets SERVFAIL",
            MAX_SYNC_WAIT.as_secs()
        ));
    } else if config.cut_off {
        notes.push(
            "this node has lost the API for longer than max-stale, so the cluster's DNS is asked first"
                .to_owned(),
        );
    } else if relayed
        && corefile_line.is_none()
        && zone.is_synced()
        && matches!(forwarded, Some((Via::ClusterDns, _)))
    {
        notes.push("nodens leaves this name to the cluster's DNS".to_owned());
    }
    if let (Some(Source::Stale), Some(reason)) = (source, reason) {
        notes.push(format!(
            "this answer has expired, and is given because {reason}"
        ));
    }

    let verdict = reply
        .as_ref()
        .map_or(Verdict::Forwarded, |(answer, _)| verdict(answer, question));
    let rcode = reply.as_ref().map(|(answer, _)| answer.rcode);
    let cause = match verdict {
        Verdict::Resolves => {
            notes.extend(
                cause
                    .filter(|cause| CauseCode::from(cause.code) == CauseCode::NotSynced)
                    .map(|cause| cause.why),
            );
            None
        }
        Verdict::Fails if is_held || matches!(source, Some(Source::Route | Source::Acl)) => cause,
        Verdict::Fails if !relayed => Some(looping(trace)),
        Verdict::Fails if zone.is_synced() => Some(upstream_said(verdict, question.qtype, trace)),
        Verdict::Forwarded => cause,
        _ => cause
            .filter(|_| !(relayed && config.cut_off))
            .or_else(|| Some(upstream_said(verdict, question.qtype, trace))),
    };
    let cause = cause.map(|cause| {
        if hops.len() > 1 && verdict == Verdict::Nxdomain {
            dangling(trace, &cause)
        } else {
            cause
        }
    });

    let cause = by_policy(trace, &mut notes).or(cause);

    let answer = reply.as_ref().map(|(answer, _)| answer);
    let mut records = records(question, answer, sourced);
    // The server varies the order of a set, and a person wants to find one in it.
    let cnames = records.len().min(hops.len().saturating_sub(1));
    if !relayed {
        records[cnames..].sort_by(|a, b| a.text.cmp(&b.text));
    }
    Explanation {
        name: question.name.to_string(),
        qtype: question.qtype.to_string(),
        verdict,
        rcode: rcode.map(|rcode| rcode.to_string()),
        reason: reason.map(|reason| reason.label().to_owned()),
        cause: cause.map(Into::into),
        records,
        notes,
        route: forwarded.as_ref().map(|(_, report)| route(report)),
        search: Vec::new(),
        cluster_dns: Vec::new(),
        node: None,
    }
}

/// The zone's records and notes for each name on the way, and the cause for the last.
fn along_the_chain(
    question: &Question,
    trace: &Trace,
    source: Option<Source>,
) -> (Vec<Sourced>, Vec<String>, Option<Cause>) {
    let Trace {
        zone, config, hops, ..
    } = trace;
    let mut sourced = Vec::new();
    let mut notes = Vec::new();
    let mut cause = None;
    for (at, hop) in hops.iter().enumerate() {
        if config
            .rewrites
            .apply(&hop.shown)
            .is_some_and(|name| name != hop.shown)
        {
            notes.push(format!(
                "the settings make {} an alias for {}",
                hop.shown, hop.name
            ));
        } else if hop.shown != hop.name && hop.name.reversed_address().is_none() {
            notes.push(format!(
                "the Corefile has this cluster domain too, so its records are those of {}",
                hop.name
            ));
        } else if hop.shown != hop.name {
            notes.push(format!(
                "the address is in the dns64 prefix, so its records are those of {}",
                hop.name
            ));
        }
        let ended_here = source.filter(|_| at + 1 == hops.len());
        if let Some((note, if_negative)) = built_in(ended_here, &hop.name, question.qtype) {
            notes.push(note);
            cause = Some(if_negative);
        } else {
            let findings = zone.explain(&config.zone, &hop.name, question.qtype);
            // The client sees them under the name that it asked.
            let renamed = |sourced: Sourced| Sourced {
                record: sourced
                    .record
                    .replacen(&hop.name.to_string(), &hop.shown.to_string(), 1),
                ..sourced
            };
            sourced.extend(findings.records.into_iter().map(renamed));
            notes.extend(findings.notes);
            cause = findings.cause;
        }
    }
    (sourced, notes, cause)
}

/// For a name that neither the zone nor an upstream answers: a note, and the cause of a
/// negative answer.
fn built_in(source: Option<Source>, name: &Name, qtype: Type) -> Option<(String, Cause)> {
    match source? {
        Source::Hosts => Some((
            format!("{name} is a static host in the settings"),
            Cause::new(
                "no-such-type",
                format!("the static host has no {qtype} record"),
                "add one to hosts, or remove the name there",
            ),
        )),
        Source::Local => Some((
            format!("{name} is a special-use name, which nodens answers itself"),
            Cause {
                near: false,
                ..Cause::new(
                    "special-use-name",
                    format!("the RFCs give it no {qtype} record"),
                    "give it a route, a host or an alias in the settings",
                )
            },
        )),
        _ => None,
    }
}

/// What the name's route does beyond forwarding. `cause` comes in as the zone's.
fn by_route(
    config: &ServerConfig,
    name: &Name,
    qtype: Type,
    cause: &mut Option<Cause>,
    notes: &mut Vec<String>,
) {
    let Some((zone, rule)) = config.routes.find(name) else {
        return;
    };
    let zone = Name::from_wire(zone).unwrap_or(Name::ROOT);
    let RouteRule {
        action,
        aaaa,
        dns64,
        takes_unknown_names,
    } = rule;
    if let Some(of_zone) = cause.take_if(|_| takes_unknown_names) {
        notes.push(format!(
            "the route for {zone} takes the name, since {}",
            of_zone.why
        ));
    }
    let (code, why) = match (action, dns64) {
        (RouteAction::Nxdomain, _) if zone.is_reverse_v4() || zone.is_reverse_v6() => (
            "route-denies",
            format!(
                "the cluster has no name for this address, and a route or private-reverse says nxdomain for {zone}"
            ),
        ),
        (RouteAction::Nxdomain, _) => ("route-denies", format!("the route for {zone} is nxdomain")),
        (RouteAction::Refuse, _) => ("route-refuses", format!("the route for {zone} is refuse")),
        (RouteAction::Forward, _) if qtype != Type::AAAA => return,
        (RouteAction::Forward, Some(prefix)) => {
            let when = if aaaa { "if it has none" } else { "always" };
            return notes.push(format!(
                "dns64 makes AAAA records in {prefix} from the A records of a name, {when}"
            ));
        }
        (RouteAction::Forward, None) if aaaa => return,
        (RouteAction::Forward, None) => {
            ("aaaa-off", format!("aaaa is off on the route for {zone}"))
        }
    };
    let with = if action == RouteAction::Forward {
        "aaaa: on"
    } else {
        "upstreams"
    };
    let fix =
        format!("no upstream was asked; to have one asked, give the name a route with {with}");
    *cause = Some(Cause {
        near: false,
        ..Cause::new(code, why, fix)
    });
}

/// The answer's records, each with the objects behind it. Without an answer, those of the zone.
fn records(question: &Question, answer: Option<&Answer>, sourced: Vec<Sourced>) -> Vec<Record> {
    let texts: Vec<String> = match answer {
        Some(answer) => answers(answer, question)
            .map(|record| record.to_string())
            .collect(),
        None => sourced
            .iter()
            .map(|sourced| sourced.record.clone())
            .collect(),
    };
    let mut origins: std::collections::HashMap<_, _> = sourced
        .into_iter()
        .map(|sourced| (sourced.record.clone(), sourced))
        .collect();
    let record = |text: String| match origins.remove(&text) {
        Some(Sourced {
            service,
            slice,
            pod,
            ..
        }) => Record {
            text,
            service,
            slice,
            pod,
        },
        None => Record {
            text,
            ..Record::default()
        },
    };
    texts.into_iter().map(record).collect()
}

pub(super) fn answers<'a>(
    answer: &'a Answer,
    question: &'a Question,
) -> impl Iterator<Item = nodens_wire::Record<'a>> {
    answer
        .records(&question.name)
        .filter(|(section, _)| *section == Section::Answer)
        .map(|(_, record)| record)
}

pub(super) fn verdict(answer: &Answer, question: &Question) -> Verdict {
    let wanted =
        |rtype| rtype == question.qtype || question.qtype == Type::ANY && rtype != Type::CNAME;
    match answer.rcode {
        Rcode::NOERROR if answers(answer, question).any(|record| wanted(record.rtype)) => {
            Verdict::Resolves
        }
        Rcode::NOERROR => Verdict::Nodata,
        Rcode::NXDOMAIN => Verdict::Nxdomain,
        _ => Verdict::Fails,
    }
}

fn looping(trace: &Trace) -> Cause {
    let names: Vec<_> = trace.hops.iter().map(|hop| hop.shown.to_string()).collect();
    match (1..names.len()).find(|&at| names[..at].contains(&names[at])) {
        Some(at) => Cause::new(
            "external-name-loops",
            format!("the ExternalNames loop: {}", names[..=at].join(" -> ")),
            "point one of them at a real name",
        ),
        None => Cause::new(
            "external-name-chain",
            format!(
                "more than 8 ExternalNames follow each other: {}",
                names.join(" -> ")
            ),
            "point the first at the last",
        ),
    }
}

fn dangling(trace: &Trace, at_target: &Cause) -> Cause {
    let target = trace
        .hops
        .last()
        .map(|hop| hop.shown.to_string())
        .unwrap_or_default();
    // A resolver does not apply its search path to a CNAME's target, which people often forget.
    let searched = format!(
        "{}{}",
        target.trim_end_matches("svc."),
        format_args!("svc.{}", trace.config.zone.domain)
    );
    let exists = searched.parse().is_ok_and(|name| {
        matches!(
            trace.zone.lookup(&trace.config.zone, &name),
            Lookup::Found(_)
        )
    });
    let fix = if exists {
        format!("an externalName must be a full name: set it to {searched}")
    } else {
        format!("correct the externalName\n{}", at_target.fix)
    };
    Cause::new(
        "external-name-dangles",
        format!(
            "the ExternalName dangles: it leads to {target}, and {}",
            at_target.why
        ),
        fix,
    )
}

fn upstream_said(verdict: Verdict, qtype: Type, trace: &Trace) -> Cause {
    let upstreams = trace
        .forwarded
        .as_ref()
        .map_or(&[][..], |(_, report)| &report.upstreams);
    let elsewhere = "check the spelling, and whether this zone needs a route of its own; `nodens flush NAME` drops a cached denial";
    let cause = match verdict {
        Verdict::Nxdomain => Cause::new(
            "upstream-denies",
            "the upstream says that the name does not exist",
            elsewhere,
        ),
        Verdict::Nodata => Cause::new(
            "upstream-denies",
            format!("the upstream says that the name has no {qtype} record"),
            elsewhere,
        ),
        _ if upstreams.is_empty() => Cause::new(
            "no-upstream",
            "its route has no upstream",
            "set cluster-dns",
        ),
        _ if upstreams.iter().all(|upstream| upstream.fault.is_some()) => Cause::new(
            "upstreams-down",
            "every upstream of its route is down",
            "check that this node can reach them, or name others",
        ),
        _ => Cause::new(
            "upstream-fails",
            trace.reason.unwrap_or(Reason::UpstreamFailed).text(),
            "ask one directly with dig, and with +cd to rule out DNSSEC",
        ),
    };
    Cause {
        near: false,
        ..cause
    }
}

fn route(report: &Report) -> RouteReport {
    let cache = match report.cached {
        None => "no entry".to_owned(),
        Some((rcode, Freshness::Fresh, ttl)) => format!("{rcode}, fresh for {ttl} s more"),
        Some((rcode, Freshness::Stale, _)) => format!("{rcode}, expired"),
    };
    let upstreams = report.upstreams.iter().map(|upstream| UpstreamReport {
        address: upstream.target.to_string(),
        fault: upstream.fault.clone(),
        round_trip_ms: upstream.round_trip.map(|time| time.as_secs_f64() * 1e3),
    });
    RouteReport {
        zone: report.zone.to_string(),
        cache,
        upstreams: upstreams.collect(),
    }
}
