//! `query-log`.

use std::sync::Arc;

use nodens_config::EventFilter;
use tokio::sync::oneshot;

use super::observer::{QueryFeed, QueryObserver};
use crate::logging::Queue;
use nodens_control::query_line::{QueryFilter, QueryLine, TailEvent};

pub(crate) struct QueryLog {
    observer: QueryObserver,
    queue: Arc<Queue>,
    /// The thread that writes it ends with the sender.
    running: Option<(EventFilter, oneshot::Sender<()>)>,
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
        self.running = filter.and_then(|filter| match self.start(filter.clone()) {
            Ok(stop) => Some((filter, stop)),
            Err(error) => {
                tracing::error!("cannot start the query log: {error}");
                None
            }
        });
    }

    fn start(&self, filter: EventFilter) -> std::io::Result<oneshot::Sender<()>> {
        let log = write(self.observer.attach(filter), Arc::clone(&self.queue));
        let (stop, stopped) = oneshot::channel();
        std::thread::Builder::new()
            .name("query-log".to_owned())
            .spawn(move || {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .enable_time()
                    .build();
                let runtime = runtime.expect("a runtime without I/O needs nothing from the system");
                runtime.block_on(async {
                    tokio::select! { () = log => {}, _ = stopped => {} }
                });
            })?;
        Ok(stop)
    }
}

/// Writes the queries to the log, as far as that keeps up.
async fn write(mut feed: QueryFeed, queue: Arc<Queue>) {
    loop {
        match feed.next(&QueryFilter::default()).await {
            TailEvent::Missed(missed) => {
                queue.dropped.inc_by(missed);
                if !queue.is_half_full() {
                    tracing::warn!(missed, "the query log cannot keep up");
                }
            }
            TailEvent::Query(_) if queue.is_half_full() => drop(queue.dropped.inc()),
            TailEvent::Query(line) | TailEvent::Queries(line, _) => {
                let QueryLine {
                    client,
                    pod,
                    name,
                    qtype,
                    rcode,
                    source,
                    reason,
                    protocol,
                    ms,
                    ..
                } = *line;
                tracing::info!(%client, pod, name, r#type = qtype, rcode, source, reason, protocol, ms, "query");
            }
        }
    }
}
