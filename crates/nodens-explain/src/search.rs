//! From what a person typed to the questions that a pod would ask.

use std::net::IpAddr;

use crate::{Resolver, TraceMode};
use anyhow::{Context as _, Result, anyhow};
use nodens_wire::{Name, Question, Reason, Type};

use super::corefile;
use super::cross_check::cross_check;
use super::diagnose::diagnose;
use nodens_control::explanation::{CauseCode, ExplainRequest, Explanation, SearchStep, Verdict};

/// The kubelet's default.
const NDOTS: usize = 5;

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
        if mode == TraceMode::Ask && trace.corefile_line.is_none() {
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
    let suffixes = [own, format!("svc.{cluster}").parse()?, cluster.clone()]
        .into_iter()
        .chain(config.node_search.iter().cloned());
    let mut candidates: Vec<_> = suffixes
        .filter_map(|suffix| suffix.child(name.labels()))
        .collect();
    candidates.insert(
        if name.labels().count() > NDOTS {
            0
        } else {
            candidates.len()
        },
        name.clone(),
    );
    let mut tried = Vec::new();
    for candidate in candidates {
        tried.push(ask(candidate).await);
        // An alias that leads outside is as far as this machine can see.
        if tried.last().is_some_and(|last| {
            last.verdict == Verdict::Resolves
                || last.verdict == Verdict::Forwarded && !last.records.is_empty()
        }) {
            break;
        }
    }
    summarise(&tried, &name, namespace).context("the search path is empty")
}

/// The most telling explanation of those tried, with every step of the search attached.
fn summarise(tried: &[Explanation], typed: &Name, namespace: &str) -> Option<Explanation> {
    let weight = |step: &&Explanation| match &step.cause {
        None if step.verdict == Verdict::Resolves || !step.records.is_empty() => 5,
        _ if !step.cluster_dns.is_empty() => 4,
        Some(cause) if cause.code == CauseCode::from(corefile::ACL) => 4,
        _ if step.reason.as_deref() == Some(Reason::SyncTimeout.label()) => 4,
        Some(cause)
            if cause.near
                && !matches!(
                    cause.code,
                    CauseCode::NoSuchService | CauseCode::NoSuchNamespace
                ) =>
        {
            3
        }
        Some(cause) if cause.near => 2,
        _ => u8::from(step.name == typed.to_string()),
    };
    let mut chosen = tried.iter().rev().max_by_key(weight)?.clone();
    let step = |step: &Explanation| SearchStep {
        name: step.name.clone(),
        verdict: step.verdict,
        why: step.cause.as_ref().map(|cause| cause.why.clone()),
    };
    chosen.search = tried.iter().map(step).collect();
    chosen.notes.push(format!(
        "searched as a pod in the namespace {namespace} would, with ndots:{NDOTS}"
    ));
    if let Some(known) = tried.iter().find(|step| !step.cluster_dns.is_empty())
        && known.name != chosen.name
    {
        let name = &known.name;
        let note = format!("the cluster's DNS would have answered sooner, at {name}");
        chosen.notes.push(note);
    }
    if let Some(clash) = tried
        .iter()
        .take_while(|step| step.name != chosen.name)
        .find(|step| step.verdict == Verdict::Nodata)
    {
        chosen.notes.push(format!("musl (Alpine) stops at {}, which exists without this type, and finds nothing; end the name with a dot", clash.name));
    }
    Some(chosen)
}
