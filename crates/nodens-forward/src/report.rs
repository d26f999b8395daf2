//! What the forwarder would do with a question, for a person to read.

use std::sync::Arc;
use std::time::Duration;

use nodens_wire::{Name, Question, Rcode};

use crate::upstream::Upstream;
use crate::{Forwarder, now};
use nodens_cache::{Freshness, Key, Via};
use nodens_config::Target;

pub struct Report {
    pub zone: Name,
    pub upstreams: Vec<UpstreamReport>,
    /// The cached answer's code and state, and the TTL that it would be given with.
    pub cached: Option<(Rcode, Freshness, u32)>,
}

pub struct UpstreamReport {
    pub target: Target,
    /// Why it is not used, or used last.
    pub fault: Option<String>,
    pub round_trip: Option<Duration>,
}

impl UpstreamReport {
    fn new(upstream: &Arc<Upstream>) -> Self {
        let health = upstream.server.health();
        let looping = upstream
            .is_looping()
            .then(|| "it leads back to nodens".to_owned());
        Self {
            target: upstream.server.target.clone(),
            fault: looping.or_else(|| health.fault(now()).map(str::to_owned)),
            round_trip: health.round_trip().or(health.probe_time()),
        }
    }
}

impl Forwarder {
    /// The upstreams of every route, so one server may come several times.
    pub fn upstreams(&self) -> Vec<UpstreamReport> {
        let routes = self.routes.load();
        routes.upstreams().map(UpstreamReport::new).collect()
    }

    pub fn report(&self, question: &Question, via: Via) -> Option<Report> {
        let routes = self.routes.load();
        let route = routes.find(&question.name, via)?;
        let upstreams = route.upstreams.iter().map(UpstreamReport::new);
        let answers = self.cached_answers(&Key::new(question, via), now());
        let served = answers.usable().or_else(|| answers.answer.clone());
        let cached = served.map(|served| {
            let ttl = served
                .records(&question.name)
                .map(|(_, record)| record.ttl)
                .min();
            (
                served.answer().rcode,
                served.freshness(),
                ttl.unwrap_or_else(|| served.seconds_left()),
            )
        });
        Some(Report {
            zone: route.spec.zone.clone(),
            upstreams: upstreams.collect(),
            cached,
        })
    }
}
