//! `query-log`. It has a thread of its own, so that formatting lines never delays TCP or upstreams.

use std::sync::Arc;

use nodens_config::EventFilter;
use nodens_control::query_line::QueryLine;
use nodens_server::{Subscriber, Subscription};

use super::observer::QueryObserver;
use crate::logging::Queue;

pub(crate) struct QueryLog {
    observer: QueryObserver,
    queue: Arc<Queue>,
    /// The thread ends with the subscription.
    running: Option<(EventFilter, Subscription)>,
}

impl QueryLog {
    pub(super) fn new(observer: QueryObserver, queue: Arc<Queue>) -> Self {
        Self {
            observer,
            queue,
            running: None,
        }
    }

    pub(super) fn set(&mut self, filter: Option<EventFilter>) {
        if self.running.as_ref().map(|(running, _)| running) == filter.as_ref() {
            return;
        }
        self.running = filter.and_then(|filter| {
            let (subscription, queries) = self.observer.server.subscribe(filter.clone(), None);
            let (observer, queue) = (self.observer.clone(), Arc::clone(&self.queue));
            std::thread::Builder::new()
                .name("query-log".to_owned())
                .spawn(move || write(queries, &observer, &queue))
                .inspect_err(|error| tracing::error!("cannot start the query log: {error}"))
                .ok()?;
            Some((filter, subscription))
        });
    }
}

/// Writes the queries to the log, as far as that keeps up.
fn write(mut queries: Subscriber, observer: &QueryObserver, queue: &Queue) {
    while let Some(batch) = queries.blocking_next_batch() {
        for (event, name) in batch.events() {
            if queue.is_half_full() {
                queue.dropped.inc();
                continue;
            }
            let QueryLine {
                client,
                pod,
                workload,
                name,
                target,
                qtype,
                rcode,
                source,
                reason,
                protocol,
                ms,
                ..
            } = observer.describe(event, name);
            tracing::info!(%client, pod, workload, name, target = target, r#type = qtype, rcode, source, reason, protocol, ms, "query");
        }
        queue.dropped.inc_by(batch.missed);
        if batch.missed > 0 && !queue.is_half_full() {
            tracing::warn!(missed = batch.missed, "the query log cannot keep up");
        }
    }
}
