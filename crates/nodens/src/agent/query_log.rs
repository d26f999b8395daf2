//! `--query-log`.

use super::observer::Observatory;
use crate::control::query_line::{Event, Filter, Line};

/// Writes every query to the log, from a thread that may wait for it.
pub(super) fn log_queries(observatory: &Observatory) -> std::io::Result<()> {
    let mut observer = observatory.attach();
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let log = async move {
        loop {
            match observer.next(&Filter::default()).await {
                Event::Missed(missed) => tracing::warn!(missed, "the query log cannot keep up"),
                Event::Query(Line {
                    client,
                    pod,
                    name,
                    qtype,
                    rcode,
                    source,
                    protocol,
                    ms,
                    ..
                }) => {
                    tracing::info!(%client, pod, name, r#type = qtype, rcode, source, protocol, ms, "query");
                }
            }
        }
    };
    std::thread::Builder::new()
        .name("query-log".to_owned())
        .spawn(move || runtime.block_on(log))
        .map(drop)
}
