//! The agent's end of the private socket.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nodens_explain::TraceMode;
use nodens_forward::Forwarder;
use nodens_wire::BadName;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;

use super::connections::Connections;
use super::observer::QueryObserver;
use super::privileges::Privileges;
use super::readiness::Readiness;
use super::status::StatusBoard;
use super::tail;
use nodens_control::protocol::{Request, TIMEOUT};
use nodens_control::query_line::QueryFilter;
use nodens_control::status::AgentStatus;
use nodens_explain::{Resolver, explain};

const MAX_TAILS: usize = 8;
const MAX_REQUEST: u64 = 16 << 10;

pub(crate) struct ControlServer {
    readiness: Arc<Readiness>,
    board: Arc<StatusBoard>,
    forwarder: Arc<Forwarder>,
    observer: QueryObserver,
    privileges: Privileges,
    tails: Semaphore,
}

impl ControlServer {
    pub(crate) fn new(
        readiness: &Arc<Readiness>,
        board: &Arc<StatusBoard>,
        forwarder: &Arc<Forwarder>,
        observer: QueryObserver,
        privileges: Privileges,
    ) -> Self {
        Self {
            readiness: Arc::clone(readiness),
            board: Arc::clone(board),
            forwarder: Arc::clone(forwarder),
            observer,
            privileges,
            tails: Semaphore::new(MAX_TAILS),
        }
    }

    pub(crate) fn status(&self) -> AgentStatus {
        (self.board).status(
            &self.readiness,
            &self.forwarder,
            self.observer.server.totals(),
        )
    }

    pub(crate) async fn serve(self: Arc<Self>, listener: UnixListener) {
        let mut connections = Connections::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let process = stream.peer_cred().ok().and_then(|peer| peer.pid());
            connections
                .admit(process, Arc::clone(&self).answer(stream))
                .await;
        }
    }

    async fn answer(self: Arc<Self>, mut stream: UnixStream) -> io::Result<()> {
        let mut line = String::new();
        tokio::time::timeout(
            TIMEOUT,
            BufReader::new((&mut stream).take(MAX_REQUEST)).read_line(&mut line),
        )
        .await??;
        match serde_json::from_str(&line) {
            // The liveness probe then fails, and the kubelet restarts both processes.
            Ok(Request::NotReadyReasons | Request::Status)
                if self.privileges.supervisor_hangs() =>
            {
                reply::<()>(
                    &mut stream,
                    Err("the supervisor does not answer".to_owned()),
                )
                .await
            }
            Ok(Request::NotReadyReasons) => {
                reply(&mut stream, Ok(self.readiness.not_ready_reasons())).await
            }
            Ok(Request::Explain(request)) => {
                let QueryObserver { server, zone, .. } = &self.observer;
                let resolver = Resolver {
                    zone: zone.load_full(),
                    config: server.config(),
                    forwarder: Arc::clone(&self.forwarder),
                    scope: request.client.and_then(|client| server.scope(client)),
                };
                let explanation = explain(&resolver, &request, TraceMode::Ask).await;
                reply(
                    &mut stream,
                    explanation.map_err(|error| format!("{error:#}")),
                )
                .await
            }
            Ok(Request::Status) => reply(&mut stream, Ok(self.status())).await,
            Ok(Request::Settings) => {
                let settings = self.board.settings.lock().clone();
                reply(&mut stream, Ok(settings)).await
            }
            Ok(Request::Flush(name)) => {
                let flushed = name.parse().map(|zone| self.forwarder.flush(&zone));
                reply(
                    &mut stream,
                    flushed.map_err(|error: BadName| error.to_string()),
                )
                .await
            }
            Ok(Request::Tail(filter)) => {
                // Readers have a limit of their own, and must not be evicted for their age.
                tokio::spawn(async move { self.tail(stream, &filter).await });
                Ok(())
            }
            Err(error) => {
                reply::<()>(
                    &mut stream,
                    Err(format!(
                        "the agent cannot read the request; is it another version? {error}"
                    )),
                )
                .await
            }
        }
    }

    async fn tail(&self, mut stream: UnixStream, filter: &QueryFilter) -> io::Result<()> {
        let Ok(_permit) = self.tails.try_acquire() else {
            return reply::<()>(
                &mut stream,
                Err(format!("{MAX_TAILS} readers are attached already")),
            )
            .await;
        };
        let unattributed = Arc::default();
        let test = || {
            tail::client_test(
                self.observer.clone(),
                filter.clone(),
                Arc::clone(&unattributed),
            )
        };
        let test = filter.is_for_some_pods().then(test);
        let (_subscription, queries) = self.observer.server.subscribe(filter.for_workers(), test);
        reply(&mut stream, Ok(())).await?;
        let (mut reader, writer) = stream.split();
        tokio::select! {
            sent = tail::send_events(queries, self.observer.clone(), filter, &unattributed, writer) => sent,
            // The command sends nothing more, so the read ends when it hangs up.
            _ = reader.read_u8() => Ok(()),
        }
    }
}

async fn reply<T: Serialize>(stream: &mut UnixStream, reply: Result<T, String>) -> io::Result<()> {
    let mut line = serde_json::to_vec(&reply)?;
    line.push(b'\n');
    stream.write_all(&line).await
}
