//! A question put to the server's own `respond`, with a record of where it went.

use std::cell::RefCell;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Instant;

use nodens_cache::Via;
use nodens_corefile::Line;
use nodens_forward::{Caller, Forwarder, Report};
use nodens_wire::{Answer, Edns, Owners, Query, Question, Reason, Transport};
use nodens_zone::Zone;

use nodens_resolve::{Action, Inputs, Missing, UpstreamQuery, reject, respond};
use nodens_resolve::{Hop, Scope, ServerConfig, Source};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TraceMode {
    /// Upstreams are asked, as they would be for a client.
    Ask,
    /// The trace ends where an upstream would be needed.
    Spare,
}

pub struct Trace {
    pub zone: Arc<Zone>,
    pub config: Arc<ServerConfig>,
    pub hops: Vec<Hop>,
    /// What a client gets over TCP, unless the trace ended before an upstream was asked.
    pub reply: Option<(Answer, Source)>,
    /// Why that is a failure, or stale.
    pub reason: Option<Reason>,
    /// The last question for the forwarder. The cache's part is from before it was asked.
    pub forwarded: Option<(Via, Report)>,
    /// The one that stopped the query, or sent it to CoreDNS.
    pub corefile_line: Option<Line>,
    /// What a DNS policy has done, or would do, and its name.
    pub policy: Option<(Reason, String)>,
}

/// What answers come from, at one moment.
#[derive(Clone)]
pub struct Resolver {
    pub zone: Arc<Zone>,
    pub config: Arc<ServerConfig>,
    pub forwarder: Arc<Forwarder>,
    /// The DNS policies of the client.
    pub scope: Option<Scope>,
}

impl Resolver {
    pub async fn trace(
        &self,
        question: &Question,
        client: Option<IpAddr>,
        mode: TraceMode,
    ) -> Trace {
        let zone = Arc::clone(&self.zone);
        let config = Arc::clone(&self.config);
        let packet = question.encode(0, Edns::On);
        let query = Query::parse(&packet).expect("it is a query");
        let mut fetched = Vec::new();
        let mut out = Vec::new();
        let mut cached_before = Vec::new();
        let (recorder, verdict) = loop {
            let recorder = RefCell::default();
            let action = {
                let inputs = Inputs {
                    zone: &zone,
                    config: &config,
                    cache: &|question, via| self.forwarder.cached(question, via, Instant::now()),
                    fetched: &fetched,
                    rotation: 0,
                    client: client.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
                    pod: None,
                    scope: self.scope.as_ref(),
                    is_overdue: true,
                    target: None,
                    recorder: Some(&recorder),
                };
                respond(inputs, &query, Transport::Tcp, &mut out)
            };
            let missing = match action {
                // A trace has one snapshot, so it shows what a client gets if the list does not come.
                Action::Fetch(Missing::List(_) | Missing::Client) => {
                    let reason = Reason::SyncTimeout;
                    let verdict = reject(&config, &query, reason, Transport::Tcp, &mut out);
                    break (recorder.into_inner(), Some(verdict));
                }
                Action::Reply { verdict, .. } => break (recorder.into_inner(), Some(verdict)),
                Action::Fetch(_) if mode == TraceMode::Spare => {
                    break (recorder.into_inner(), None);
                }
                Action::Fetch(Missing::Answer(missing)) => missing,
            };
            let report = self.forwarder.report(&missing.question, missing.via);
            cached_before.extend(report.map(|report| (missing.question.clone(), report.cached)));
            let answer = self
                .forwarder
                .resolve(&missing.question, missing.via, Caller::default())
                .await;
            fetched.push((*missing, answer));
        };
        let forwarded = recorder
            .forwarded
            .and_then(|UpstreamQuery { question, via, .. }| {
                let mut report = self.forwarder.report(&question, via)?;
                let before = cached_before.iter().rfind(|(asked, _)| *asked == question);
                report.cached = before.map_or(report.cached, |(_, cached)| *cached);
                Some((via, report))
            });
        let answer = Answer::parse_with(&out, 0, question, Owners::Any).ok();
        Trace {
            zone,
            config,
            hops: recorder.hops,
            corefile_line: recorder.corefile_line,
            policy: recorder.policy,
            reply: answer.zip(verdict.map(|verdict| verdict.source)),
            reason: verdict.and_then(|verdict| verdict.reason),
            forwarded,
        }
    }
}
