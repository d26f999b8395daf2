//! How each watch is doing, for readiness, the log and Prometheus.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use super::client::Failure;

/// A failure that repeats is logged again after this long.
const LOG_INTERVAL: Duration = Duration::from_mins(1);

type Counters = Family<Vec<(&'static str, String)>, Counter>;
type Watch = (&'static str, Arc<Mutex<State>>);

#[derive(Clone, Debug, Default)]
pub(crate) struct Metrics {
    requests: Counters,
    lists: Counters,
    events: Counters,
    failures: Counters,
    skipped: Counters,
    watches: Arc<Mutex<Vec<Watch>>>,
}

pub(crate) struct Health {
    pub events: Counter,
    pub skipped: Counter,
    lists: Counter,
    resource: &'static str,
    metrics: Metrics,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    /// The last sign of life, or the start.
    alive: Instant,
    /// Why it is not watching.
    problem: Option<String>,
    /// The kind of failure last logged, and when.
    logged: Option<(&'static str, Instant)>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Metrics {
    pub(crate) fn new(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        for (name, help, family) in [
            (
                "kubernetes_rest_client_requests",
                "Requests to the API server, by status code",
                &metrics.requests,
            ),
            ("kubernetes_lists", "Full lists received", &metrics.lists),
            (
                "kubernetes_watch_events",
                "Changes received",
                &metrics.events,
            ),
            (
                "kubernetes_watch_failures",
                "Lists and watches that failed",
                &metrics.failures,
            ),
            (
                "kubernetes_skipped_objects",
                "Objects that could not be read",
                &metrics.skipped,
            ),
        ] {
            registry.register(name, help, family.clone());
        }
        registry.register_collector(Box::new(metrics.clone()));
        metrics
    }

    pub(crate) fn health(&self, resource: &'static str) -> Arc<Health> {
        let counter = |family: &Counters| {
            family.get_or_create_owned(&vec![("resource", resource.to_owned())])
        };
        let state = Arc::new(Mutex::new(State {
            alive: Instant::now(),
            problem: None,
            logged: None,
        }));
        lock(&self.watches).push((resource, Arc::clone(&state)));
        let [events, skipped, lists] = [&self.events, &self.skipped, &self.lists].map(counter);
        Arc::new(Health {
            events,
            skipped,
            lists,
            resource,
            metrics: self.clone(),
            state,
        })
    }
}

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let help = "Time since the last sign of life from the watch.";
        let mut ages = out.encode_descriptor(
            "kubernetes_watch_age_seconds",
            help,
            None,
            MetricType::Gauge,
        )?;
        lock(&self.watches)
            .iter()
            .try_for_each(|(resource, state)| {
                ages.encode_family(&[("resource", *resource)])?
                    .encode_gauge(&lock(state).alive.elapsed().as_secs_f64())
            })
    }
}

impl Health {
    pub(crate) fn requested(&self, verb: &'static str, failure: Option<&Failure>) {
        let code = match failure {
            None => "200".to_owned(),
            Some(Failure::Status(status)) => status.code.to_string(),
            Some(_) => "<error>".to_owned(),
        };
        self.metrics
            .requests
            .get_or_create(&vec![
                ("code", code),
                ("method", "GET".to_owned()),
                ("verb", verb.to_owned()),
            ])
            .inc();
    }

    pub(crate) fn alive(&self) {
        lock(&self.state).alive = Instant::now();
    }

    pub(crate) fn listed(&self) {
        self.lists.inc();
        self.alive();
    }

    pub(crate) fn watching(&self) {
        let mut state = lock(&self.state);
        state.alive = Instant::now();
        if state.problem.take().is_some() {
            state.logged = None;
            tracing::info!(resource = self.resource, "watching again");
        }
    }

    pub(crate) fn failed(&self, failure: &Failure, problem: &str) {
        let reason = failure.reason();
        let labels = vec![
            ("resource", self.resource.to_owned()),
            ("reason", reason.to_owned()),
        ];
        self.metrics.failures.get_or_create(&labels).inc();
        let mut state = lock(&self.state);
        state.problem = Some(problem.to_owned());
        if state
            .logged
            .is_none_or(|(logged, at)| logged != reason || at.elapsed() >= LOG_INTERVAL)
        {
            state.logged = Some((reason, Instant::now()));
            tracing::warn!("{problem}");
        }
    }

    /// Why it is not watching, and for how long it has heard nothing.
    pub(crate) fn problem(&self) -> Option<(String, Duration)> {
        let state = lock(&self.state);
        Some((state.problem.clone()?, state.alive.elapsed()))
    }
}
