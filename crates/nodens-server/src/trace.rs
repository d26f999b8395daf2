//! A question put to the server's own `respond`, with a record of where it went.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use nodens_forward::{Report, Via};
use nodens_wire::{Answer, Edns, Name, Query, Question, Transport};
use nodens_zone::Zone;

use crate::resolve::respond::{Action, Context, UpstreamQuery, respond};
use crate::{Server, ServerConfig, Source};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TraceMode {
    Ask,
    /// The trace ends where one would be needed.
    Spare,
}

#[derive(Default)]
pub(crate) struct Recorder {
    pub hops: Vec<Hop>,
    pub upstream_query: Option<UpstreamQuery>,
}

/// A name on the way: as the client sees it, and after rewrites.
#[derive(Clone)]
pub struct Hop {
    pub shown: Name,
    pub name: Name,
}

pub struct Trace {
    pub zone: Arc<Zone>,
    pub policy: Arc<ServerConfig>,
    pub hops: Vec<Hop>,
    /// What a client gets over TCP, unless an upstream was spared.
    pub reply: Option<(Answer, Source)>,
    /// The last question for the forwarder. The cache's part is from before it was asked.
    pub forwarded: Option<(Via, Report)>,
}

impl Server {
    pub async fn trace(&self, question: &Question, upstreams: TraceMode) -> Trace {
        let zone = self.zone.load_full();
        let policy = self.config.load_full();
        let packet = question.encode(0, Edns::On);
        let mut fetched = Vec::new();
        let mut out = Vec::new();
        let mut cached_before = None;
        let (recorder, source) = loop {
            let (action, recorder) = {
                let recorder = RefCell::default();
                let query = Query::parse(&packet).expect("it is a query");
                let forwarder = &*self.forwarder;
                let now = Instant::now();
                let context = Context {
                    zone: &zone,
                    config: &policy,
                    forwarder,
                    now,
                    fetched: &fetched,
                    pod: None,
                    recorder: Some(&recorder),
                };
                (
                    respond(context, &query, Transport::Tcp, &mut out),
                    recorder.into_inner(),
                )
            };
            match action {
                Action::Reply(verdict, _) => break (recorder, Some(verdict.source)),
                Action::Fetch(_) if upstreams == TraceMode::Spare => break (recorder, None),
                Action::Fetch(upstream_query) => {
                    cached_before = self
                        .forwarder
                        .report(&upstream_query.question, upstream_query.via)
                        .map(|report| report.cached);
                    let answer = self
                        .forwarder
                        .resolve(&upstream_query.question, upstream_query.via)
                        .await;
                    fetched.push((*upstream_query, answer));
                }
            }
        };
        let Recorder {
            hops,
            upstream_query,
        } = recorder;
        let forwarded = upstream_query.and_then(|UpstreamQuery { question, via }| {
            let report = self.forwarder.report(&question, via)?;
            Some((
                via,
                Report {
                    cached: cached_before.unwrap_or(report.cached),
                    ..report
                },
            ))
        });
        let reply =
            source.and_then(|source| Some((Answer::parse(&out, 0, question).ok()?, source)));
        Trace {
            zone,
            policy,
            hops,
            reply,
            forwarded,
        }
    }
}
