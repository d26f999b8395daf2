//! `--query-log`.

use std::sync::Arc;

use super::observer::QueryObserver;
use crate::control::query_line::{QueryFilter, QueryLine, TailEvent};
use crate::logging::Queue;

/// Writes every query to the log, as far as that keeps up.
pub(super) fn log_queries(observer: &QueryObserver, queue: Arc<Queue>) -> std::io::Result<()> {
    let mut feed = observer.attach();
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let log = async move {
        loop {
            match feed.next(&QueryFilter::default()).await {
                TailEvent::Missed(missed) => {
                    queue.dropped.inc_by(missed);
                    if !queue.is_half_full() {
                        tracing::warn!(missed, "the query log cannot keep up");
                    }
                }
                TailEvent::Query(_) if queue.is_half_full() => drop(queue.dropped.inc()),
                TailEvent::Query(line) => {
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
    };
    std::thread::Builder::new()
        .name("query-log".to_owned())
        .spawn(move || runtime.block_on(log))
        .map(drop)
}
