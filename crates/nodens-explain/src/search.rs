//! From what a person typed to the questions that a pod would ask.

use std::net::IpAddr;

use crate::{Resolver, Trace, TraceMode};
use anyhow::{Context as _, Result, anyhow};
use nodens_wire::{Name, Question, Reason, Type};
use nodens_zone::Cause;

use super::cross_check::cross_check;
use super::diagnose::diagnose;
use super::{corefile, policy};
use nodens_control::explanation::{CauseCode, ExplainRequest, Explanation, SearchStep, Verdict};

/// The kubelet's default.
const NDOTS: usize = 5;
const UNSEEN: &str = "not-readable";
const ASK_ANOTHER: &str = "ask someone who may read more, or run `dig` in the pod";

pub async fn explain(
    resolver: &Resolver,
    request: &ExplainRequest,
    mode: TraceMode,
) -> Result<Explanation> {
    let typed = request.name.trim();
    let address = typed.parse::<IpAddr>().ok();
    let name = address.map_or_else(|| typed.parse(), |address| Ok(Name::reverse(address)))?;
    let qtype = match &request.qtype {
        Some(text) => text.parse().map_err(|cause: String| anyhow!(cause))?,
        None if name.reversed_address().is_some() => Type::PTR,
        None if typed.starts_with('_')
            && (typed.contains("._tcp.") || typed.contains("._udp.")) =>
        {
            Type::SRV
        }
        None => Type::A,
    };
    let ask = async |name: Name| {
        let question = Question::new(name, qtype);
        let trace = resolver.trace(&question, request.client, mode).await;
        let mut explanation = diagnose(&question, &trace);
        if request.client.is_none() {
            explanation
                .notes
                .extend(corefile::unjudged(&trace.config, &question.name));
        }
        if let Some(cause) = request.seen.as_ref().and_then(|seen| unseen(&trace, seen)) {
            explanation.overrule(Verdict::Unknown, Some(cause.into()));
        }
        if mode == TraceMode::Ask && trace.corefile_line.is_none() && resolver.scope.is_none() {
            cross_check(&resolver.forwarder, &question, &mut explanation).await;
        }
        explanation
    };

    let Resolver { zone, config, .. } = resolver;
    let is_short = name.below(&config.zone.domain).is_none()
        && name.labels().last().is_some_and(|last| {
            name.labels().count() == 1
                || matches!(last, b"svc" | b"pod")
                || zone.has_namespace(last)
        });
    let namespace = request
        .namespace
        .as_deref()
        .or(is_short.then_some("default"));
    let Some(namespace) = namespace.filter(|_| address.is_none() && !typed.ends_with('.')) else {
        return Ok(ask(name).await);
    };

    let cluster = &config.zone.domain;
    let own = format!("{namespace}.svc.{cluster}")
        .parse()
        .with_context(|| format!("{namespace:?} is not a namespace"))?;
    let conf = &request.resolv_conf;
    let usual = [own, format!("svc.{cluster}").parse()?, cluster.clone()];
    let usual = usual.into_iter().chain(config.node_search.iter().cloned());
    let mut suffixes = usual
        .filter(|_| !conf.has_only_own_domains)
        .collect::<Vec<_>>();
    for domain in conf.domains.iter().flat_map(|domain| domain.parse()) {
        suffixes.extend(Some(domain).filter(|domain| !suffixes.contains(domain)));
    }
    let ndots = conf
        .ndots
        .unwrap_or(if conf.has_only_own_domains { 1 } else { NDOTS });
    let has_enough_dots = name.labels().count() > ndots;
    let mut candidates = suffixes
        .iter()
        .filter_map(|suffix| suffix.child(name.labels()))
        .collect::<Vec<_>>();
    candidates.insert(
        if has_enough_dots { 0 } else { candidates.len() },
        name.clone(),
    );
    let mut tried = Vec::new();
    for candidate in candidates {
        let is_as_typed = candidate == name;
        let mut step = ask(candidate).await;
        if step.verdict == Verdict::Forwarded && !is_found(&step) && !is_as_typed {
            let why = format!(
                "it could be {}, and no upstream was asked about that",
                step.name
            );
            step.overrule(
                Verdict::Unknown,
                Some(Cause::new(UNSEEN, why, ASK_ANOTHER).into()),
            );
        }
        tried.push(step);
        if tried.last().is_some_and(is_found) {
            break;
        }
    }
    let mut chosen = summarise(&tried, &name).context("the search path is empty")?;
    chosen.notes.push(format!(
        "searched as a pod in the namespace {namespace} would, with ndots:{ndots}"
    ));
    chosen.notes.extend(with_musl(&tried, has_enough_dots));
    Ok(chosen)
}

/// An alias that leads outside is as far as this machine can see.
fn is_found(step: &Explanation) -> bool {
    step.verdict == Verdict::Resolves
        || step.verdict == Verdict::Forwarded && !step.records.is_empty()
}

/// The cause, if the trace has passed a name whose objects were not read.
fn unseen(trace: &Trace, seen: &[String]) -> Option<Cause> {
    let config = &trace.config.zone;
    let name = &trace.hops.last()?.name;
    if name.reversed_address().is_some() {
        let is_known = matches!(
            trace.zone.lookup(config, name),
            nodens_zone::Lookup::Found(_)
        );
        return (!is_known).then(|| {
            Cause::new(
                UNSEEN,
                "the address may belong to a namespace that you cannot read",
                ASK_ANOTHER,
            )
        });
    }
    let namespace = config.namespace_of(name)?.escape_ascii().to_string();
    let why = format!(
        "it could be {name}, and you cannot read the Services of the namespace {namespace}, if there is one"
    );
    // A namespace's own name never has an address.
    let near = name
        .below(&config.domain)
        .is_none_or(|front| front.count() > 2);
    (!seen.contains(&namespace)).then(|| Cause {
        near,
        ..Cause::new(UNSEEN, why, ASK_ANOTHER)
    })
}

/// `tried` is glibc's search. musl tries no other name if one has enough dots, and ends its search
/// at anything but NXDOMAIN.
fn with_musl(tried: &[Explanation], has_enough_dots: bool) -> Option<String> {
    let (last, earlier) = tried.split_last()?;
    let outcome = if is_found(last) {
        format!("finds {}", last.name)
    } else {
        "goes on".to_owned()
    };
    let stop = earlier
        .iter()
        .find(|step| matches!(step.verdict, Verdict::Nodata | Verdict::Fails));
    match (earlier.first(), stop) {
        (Some(first), _) if has_enough_dots => is_found(last).then(|| {
            format!("glibc {outcome}, but musl (Alpine) tries only {}, since that has as many dots as ndots; use the full name, or raise ndots", first.name)
        }),
        (_, Some(stop)) => {
            let why = if stop.verdict == Verdict::Fails { "fails" } else { "exists without this type" };
            Some(format!("glibc {outcome}, but musl (Alpine) stops at {}, which {why}, and finds nothing; write the name in full, with a final dot", stop.name))
        }
        _ => None,
    }
}

/// The most telling explanation of those tried, with every step of the search attached.
fn summarise(tried: &[Explanation], typed: &Name) -> Option<Explanation> {
    let weight = |step: &&Explanation| match &step.cause {
        None if step.verdict == Verdict::Resolves || !step.records.is_empty() => 7,
        _ if !step.cluster_dns.is_empty() => 6,
        Some(cause) if cause.code == CauseCode::from(corefile::ACL) => 6,
        Some(cause) if cause.code == CauseCode::from(policy::HIDES) => 6,
        // A policy denies every outside name on a search path, and only one is meant.
        Some(cause) if cause.code == CauseCode::from(policy::DENIES) => {
            3 * u8::from(step.name == typed.to_string())
        }
        _ if step.reason.as_deref() == Some(Reason::SyncTimeout.label()) => 6,
        Some(cause) if cause.near && step.verdict == Verdict::Unknown => 4,
        Some(cause)
            if cause.near
                && matches!(
                    cause.code,
                    CauseCode::NoSuchService | CauseCode::NoSuchNamespace
                ) =>
        {
            2
        }
        Some(cause) if cause.near => 5,
        _ if step.verdict == Verdict::Fails && step.name != typed.to_string() => 3,
        _ => u8::from(step.name == typed.to_string()),
    };
    let mut chosen = tried.iter().rev().max_by_key(weight)?.clone();
    let step = |step: &Explanation| SearchStep {
        name: step.name.clone(),
        verdict: step.verdict,
        why: step.cause.as_ref().map(|cause| cause.why.clone()),
    };
    chosen.search = tried.iter().map(step).collect();
    if let Some(known) = tried.iter().find(|step| !step.cluster_dns.is_empty())
        && known.name != chosen.name
    {
        let name = &known.name;
        let note = format!("the cluster's DNS would have answered sooner, at {name}");
        chosen.notes.push(note);
    }
    let open = tried
        .iter()
        .filter(|step| step.verdict == Verdict::Unknown && step.name != chosen.name);
    let open = open.filter_map(|step| step.cause.as_ref().filter(|it| it.near));
    let notes: Vec<_> = open.map(|cause| cause.why.clone()).collect();
    chosen.notes.extend(notes);
    if chosen.verdict == Verdict::Unknown {
        chosen.name = typed.to_string();
        chosen.name.pop();
    }
    Some(chosen)
}
