//! How each watch is doing, for readiness, the log and Prometheus.

use std::sync::{Arc, Weak};
use std::time::Duration;

use nodens_metrics::{self as metrics, Counter, Family, Registry};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::failure::Failure;
use super::state::Contact;

/// A failure that repeats is logged again after this long.
const LOG_INTERVAL: Duration = Duration::from_mins(1);

/// Those of all the watches.
#[derive(Clone)]
pub(crate) struct Metrics {
    requests: Family<Counter, 3>,
    lists: Family<Counter, 1>,
    events: Family<Counter, 1>,
    failures: Family<Counter, 2>,
    skipped: Family<Counter, 1>,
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
        let watches = Arc::<Mutex<Vec<Weak<Mutex<Condition>>>>>::default();
        let scraped = Arc::clone(&watches);
        metrics::on_scrape(registry, move |out| {
            let watches = scraped.lock();
            let ages = watches.iter().filter_map(Weak::upgrade).map(|condition| {
                let condition = condition.lock();
                (
                    [condition.resource],
                    condition.last_contact.elapsed().as_secs_f64(),
                )
            });
            out.gauge(&metrics::KUBERNETES_WATCH_AGE, ages)
        });
        Self {
            requests: metrics::KUBERNETES_REQUESTS.register_family(registry),
            lists: metrics::KUBERNETES_LISTS.register_family(registry),
            events: metrics::KUBERNETES_WATCH_EVENTS.register_family(registry),
            failures: metrics::KUBERNETES_WATCH_FAILURES.register_family(registry),
            skipped: metrics::KUBERNETES_SKIPPED_OBJECTS.register_family(registry),
            watches,
        }
    }

    pub(crate) fn health(&self, resource: &'static str) -> Arc<Health> {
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
            events: self.events.with([resource]),
            skipped: self.skipped.with([resource]),
            lists: self.lists.with([resource]),
            metrics: self.clone(),
            condition,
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
        self.metrics.requests.with([&code, "GET", verb]).inc();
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
        self.metrics
            .failures
            .with([condition.resource, reason])
            .inc();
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
