//! Asking another server about every name in the zone.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use arc_swap::ArcSwap;
use nodens_cache::{CachePolicy, Via};
use nodens_config::{ForwardConfig, Protocol, RouteSpec, Target};
use nodens_forward::{Caller, Forwarder};
use nodens_metrics::Registry;
use nodens_wire::{Name, Question, Rcode, Type};
use nodens_zone::{Zone, ZoneConfig};
use serde::Serialize;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use super::differences::{Classifier, NormalizedAnswer};
use crate::progress::Progress;

const MAX_IN_FLIGHT: usize = 32;
/// Examples of each kind in the text. JSON has them all.
const SHOWN_UNEXPECTED: usize = 50;
const SHOWN_BY_DESIGN: usize = 2;

#[derive(Serialize)]
pub(super) struct Comparison {
    server: SocketAddr,
    asked: usize,
    same: usize,
    by_design: Vec<Difference>,
    pub unexpected: Vec<Difference>,
}

#[derive(Serialize)]
pub(super) struct Difference {
    name: String,
    #[serde(rename = "type")]
    qtype: String,
    nodens: String,
    theirs: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
}

pub(super) async fn compare(
    zone: &ArcSwap<Zone>,
    rules: &ZoneConfig,
    server: SocketAddr,
    rate: NonZeroU32,
    tcp: bool,
) -> Result<Comparison> {
    let target = Target {
        address: server,
        protocol: if tcp { Protocol::Tcp } else { Protocol::Udp },
    };
    let cache = CachePolicy {
        max_ttl: 0,
        max_negative_ttl: 0,
        failure_ttl: 0,
        ..CachePolicy::default()
    };
    let route = RouteSpec {
        cache,
        ..RouteSpec::new(Name::ROOT, vec![target])
    };
    let forwarder = Forwarder::new(0, MAX_IN_FLIGHT, &mut Registry::default());
    forwarder.configure(&ForwardConfig {
        rules: Arc::default(),
        routes: vec![route.clone()],
        cluster_dns: route,
        corefile: None,
        own: Vec::new(),
    });

    let mut questions = zone.load().questions(rules);
    let mut comparison = Comparison {
        server,
        asked: questions.len(),
        same: 0,
        by_design: Vec::new(),
        unexpected: Vec::new(),
    };
    let mut classifier = Classifier::default();
    // A cluster moves while it is asked about, so what looks wrong is asked once more.
    for last in [false, true] {
        let mut differing = Vec::new();
        ask_all(
            &forwarder,
            std::mem::take(&mut questions),
            rate,
            |name, qtype, theirs| {
                classifier.learn(&zone.load(), rules, &name, &theirs);
                if NormalizedAnswer::ours(&zone.load(), rules, &name, qtype) == theirs {
                    comparison.same += 1;
                } else {
                    differing.push((name, qtype, theirs));
                }
            },
        )
        .await?;
        differing.sort_by_cached_key(|(name, qtype, _)| {
            (
                name.labels()
                    .map(<[u8]>::to_vec)
                    .collect::<Vec<_>>()
                    .into_iter()
                    .rev()
                    .collect::<Vec<_>>(),
                *qtype,
            )
        });
        let zone = zone.load_full();
        for (name, qtype, theirs) in differing {
            let ours = NormalizedAnswer::ours(&zone, rules, &name, qtype);
            let reason = classifier.reason(&zone, rules, &name, qtype, &theirs);
            let difference = Difference {
                name: name.to_string(),
                qtype: qtype.to_string(),
                nodens: ours.to_string(),
                theirs: theirs.to_string(),
                reason,
            };
            match reason {
                Some(_) => comparison.by_design.push(difference),
                None if last => comparison.unexpected.push(difference),
                None => questions.push((name, qtype)),
            }
        }
    }
    Ok(comparison)
}

async fn ask_all(
    forwarder: &Arc<Forwarder>,
    questions: Vec<(Name, Type)>,
    rate: NonZeroU32,
    mut on_answer: impl FnMut(Name, Type, NormalizedAnswer),
) -> Result<()> {
    let mut pace =
        tokio::time::interval((Duration::from_secs(1) / rate.get()).max(Duration::from_micros(1)));
    pace.set_missed_tick_behavior(MissedTickBehavior::Burst);
    let total = questions.len();
    let mut waiting = questions.into_iter().peekable();
    let mut asking = JoinSet::new();
    let mut done = 0;
    let mut failed_in_a_row = 0;
    let mut progress = Progress::new("names", total);
    while done < total {
        if asking.len() == MAX_IN_FLIGHT {
            // A server that was slow must not be made to catch up.
            pace.reset();
        }
        tokio::select! {
            _ = pace.tick(), if waiting.peek().is_some() && asking.len() < MAX_IN_FLIGHT => {
                let forwarder = Arc::clone(forwarder);
                let question = waiting.next().map(|(name, qtype)| Question::new(name, qtype));
                asking.extend(question.map(|question| async move { (forwarder.resolve(&question, Via::Routes, Caller::default()).await, question) }));
            }
            Some(asked) = asking.join_next() => {
                let (served, question) = asked?;
                failed_in_a_row = if served.answer().rcode == Rcode::SERVFAIL { failed_in_a_row + 1 } else { 0 };
                let report = forwarder.report(&question, Via::Routes).filter(|_| failed_in_a_row >= total.min(5));
                if let Some(upstream) = report.and_then(|mut report| report.upstreams.pop()) && let Some(fault) = upstream.fault {
                    bail!("{} does not answer: {fault}", upstream.target);
                }
                let theirs = NormalizedAnswer::theirs(served.answer(), &question);
                on_answer(question.name, question.qtype, theirs);
                done += 1;
                progress.advance();
            }
        }
    }
    Ok(())
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            server,
            asked,
            same,
            by_design,
            unexpected,
        } = self;
        let verdict = if unexpected.is_empty() {
            "Nothing unexpected".to_owned()
        } else {
            format!("{} UNEXPECTED", unexpected.len())
        };
        writeln!(
            f,
            "{verdict}: of {asked} answers from {server}, {same} are the same and {} differ by design",
            by_design.len()
        )?;
        let mut examples = |title: String, differences: &[&Difference], most: usize| {
            writeln!(f, "\n{title}")?;
            for Difference {
                name,
                qtype,
                nodens,
                theirs,
                ..
            } in differences.iter().take(most)
            {
                writeln!(
                    f,
                    "  {name} {qtype}\n    now:    {theirs}\n    nodens: {nodens}"
                )?;
            }
            if differences.len() > most {
                writeln!(
                    f,
                    "  and {} more; --output json has them all",
                    differences.len() - most
                )
            } else {
                Ok(())
            }
        };
        if !unexpected.is_empty() {
            let title = "Unexpected. Look for a rule in the Corefile (--corefile), or a stale server; `nodens explain` gives our side:";
            examples(
                title.to_owned(),
                &unexpected.iter().collect::<Vec<_>>(),
                SHOWN_UNEXPECTED,
            )?;
        }
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for difference in by_design {
            by_reason
                .entry(difference.reason.unwrap_or_default())
                .or_default()
                .push(difference);
        }
        by_reason.iter().try_for_each(|(reason, all)| {
            examples(
                format!("By design ({}): {reason}", all.len()),
                all,
                SHOWN_BY_DESIGN,
            )
        })
    }
}
