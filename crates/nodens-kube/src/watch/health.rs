//! How each watch is doing, for readiness, the log and Prometheus.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

use super::failure::Failure;
use super::state::Contact;

/// A failure that repeats is logged again after this long.
const LOG_INTERVAL: Duration = Duration::from_mins(1);

type Counters = Family<Vec<(&'static str, String)>, Counter>;

/// Those of all the watches.
#[derive(Clone, Debug, Default)]
pub(crate) struct Metrics {
    requests: Counters,
    lists: Counters,
    events: Counters,
    failures: Counters,
    skipped: Counters,
    watches: Arc<Mutex<Vec<Weak<Mutex<Condition>>>>>,
}

/// One watch's share of the metrics, and its condition.
pub(crate) struct Health {
    pub events: Counter,
    pub skipped: Counter,
    pub lists: Counter,
    metrics: Metrics,
    condition: Arc<Mutex<Condition>>,
}

#[derive(Debug)]
struct Condition {
    resource: &'static str,
    /// The last sign of life, or the start.
    last_contact: Instant,
    /// Why it is not watching.
    problem: Option<String>,
    last_logged: Option<Logged>,
}

#[derive(Clone, Copy, Debug)]
struct Logged {
    reason: &'static str,
    at: Instant,
}

/// Why a watch is not running.
pub(crate) struct Problem {
    pub text: String,
    pub since_contact: Duration,
}

impl Metrics {
    pub(crate) fn new(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register(
            "kubernetes_rest_client_requests",
            "Requests to the API server, by status code",
            metrics.requests.clone(),
        );
        registry.register(
            "kubernetes_lists",
            "Full lists received",
            metrics.lists.clone(),
        );
        registry.register(
            "kubernetes_watch_events",
            "Changes received",
            metrics.events.clone(),
        );
        registry.register(
            "kubernetes_watch_failures",
            "Lists and watches that failed",
            metrics.failures.clone(),
        );
        registry.register(
            "kubernetes_skipped_objects",
            "Objects that could not be read",
            metrics.skipped.clone(),
        );
        registry.register_collector(Box::new(metrics.clone()));
        metrics
    }

    pub(crate) fn health(&self, resource: &'static str) -> Arc<Health> {
        let labels = vec![("resource", resource.to_owned())];
        let condition = Arc::new(Mutex::new(Condition {
            resource,
            last_contact: Instant::now(),
            problem: None,
            last_logged: None,
        }));
        let mut watches = self.watches.lock();
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Arc::downgrade(&condition));
        Arc::new(Health {
            events: self.events.get_or_create_owned(&labels),
            skipped: self.skipped.get_or_create_owned(&labels),
            lists: self.lists.get_or_create_owned(&labels),
            metrics: self.clone(),
            condition,
        })
    }
}

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let mut ages = out.encode_descriptor(
            "kubernetes_watch_age_seconds",
            "Time since the last sign of life from the watch.",
            None,
            MetricType::Gauge,
        )?;
        for condition in self.watches.lock().iter().filter_map(Weak::upgrade) {
            let condition = condition.lock();
            let labels = [("resource", condition.resource)];
            let age = condition.last_contact.elapsed().as_secs_f64();
            ages.encode_family(&labels)?.encode_gauge(&age)?;
        }
        Ok(())
    }
}

impl Health {
    pub(crate) fn requested(&self, verb: &'static str, failure: Option<&Failure>) {
        let code = match failure {
            None => "200".to_owned(),
            Some(Failure::Status(status)) => status.code.to_string(),
            Some(_) => "<error>".to_owned(),
        };
        let labels = vec![
            ("code", code),
            ("method", "GET".to_owned()),
            ("verb", verb.to_owned()),
        ];
        self.metrics.requests.get_or_create(&labels).inc();
    }

    pub(crate) fn record(&self, contact: Contact) {
        if contact == Contact::None {
            return;
        }
        let mut condition = self.condition.lock();
        condition.last_contact = Instant::now();
        if contact == Contact::Watching && condition.problem.take().is_some() {
            condition.last_logged = None;
            tracing::info!(resource = condition.resource, "watching again");
        }
    }

    pub(crate) fn failed(&self, failure: &Failure, problem: &str) {
        let reason = failure.reason();
        let mut condition = self.condition.lock();
        let labels = vec![
            ("resource", condition.resource.to_owned()),
            ("reason", reason.to_owned()),
        ];
        self.metrics.failures.get_or_create(&labels).inc();
        condition.problem = Some(problem.to_owned());
        let is_repeat =
            |logged: Logged| logged.reason == reason && logged.at.elapsed() < LOG_INTERVAL;
        if !condition.last_logged.is_some_and(is_repeat) {
            condition.last_logged = Some(Logged {
                reason,
                at: Instant::now(),
            });
            tracing::warn!("{problem}");
        }
    }

    pub(crate) fn since_contact(&self) -> Duration {
        self.condition.lock().last_contact.elapsed()
    }

    pub(crate) fn problem(&self) -> Option<Problem> {
        let condition = self.condition.lock();
        Some(Problem {
            text: condition.problem.clone()?,
            since_contact: condition.last_contact.elapsed(),
        })
    }
}
