//! `/livez`, `/readyz`, `/metrics` and `/status`.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::libc::linger;
use nix::sys::socket::{setsockopt, sockopt};
use nodens_metrics::Registry;
use nodens_server::Acceptor;
use tokio::io::AsyncReadExt as _;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::connections::Connections;
use super::control_server::ControlServer;
use super::readiness::Readiness;
use super::scrapes::Scrapes;
use crate::privileges::Privileges;
use crate::sockets::Endpoint;
use crate::status::StatusBoard;

/// For a whole exchange. There is one to a connection, so none lingers on an agent that is stopping.
const TIMEOUT: Duration = Duration::from_secs(5);

/// The admin address, which an old and a new agent share as they share the DNS addresses.
pub(crate) struct AdminPort {
    address: SocketAddr,
    admin: Arc<Admin>,
    privileges: Privileges,
    stop: CancellationToken,
    serving: Option<JoinHandle<()>>,
}

impl AdminPort {
    pub(crate) fn new(
        address: SocketAddr,
        registry: Registry,
        readiness: &Arc<Readiness>,
        board: &Arc<StatusBoard>,
        privileges: &Privileges,
        control: Arc<ControlServer>,
    ) -> Self {
        Self {
            address,
            privileges: privileges.clone(),
            admin: Arc::new(Admin {
                scrapes: Scrapes::start(registry, Arc::clone(board)),
                readiness: Arc::clone(readiness),
                control,
            }),
            stop: CancellationToken::new(),
            serving: None,
        }
    }

    /// An agent that does not serve DNS yet must not answer for one that does.
    pub(crate) async fn open_if_free(&mut self) -> Result<()> {
        if self.serving.is_some()
            || self
                .privileges
                .is_shared(self.address)
                .await
                .with_context(|| self.failure())?
        {
            Ok(())
        } else {
            self.open().await
        }
    }

    pub(crate) async fn open(&mut self) -> Result<()> {
        if self.serving.is_none() {
            let sockets = self.privileges.listen(Endpoint::Admin).await;
            let socket = sockets.with_context(|| self.failure())?.remove(0);
            let acceptor = Acceptor::new(socket, self.stop.clone())?;
            tracing::info!(address = %acceptor.address()?, "serving /metrics, /livez and /readyz");
            self.serving = Some(tokio::spawn(Arc::clone(&self.admin).serve(acceptor)));
        }
        Ok(())
    }

    fn failure(&self) -> String {
        format!("cannot listen on {} for --admin", self.address)
    }

    pub(crate) async fn drain(self) {
        self.stop.cancel();
        if let Some(serving) = self.serving {
            let _ = serving.await;
        }
    }
}

struct Admin {
    scrapes: Scrapes,
    readiness: Arc<Readiness>,
    control: Arc<ControlServer>,
}

impl Admin {
    /// Returns once the acceptor has stopped and every request is answered.
    async fn serve(self: Arc<Self>, mut acceptor: Acceptor) {
        let mut connections = Connections::new();
        while let Some((stream, peer)) = acceptor.accept().await {
            let exchange = tokio::time::timeout(TIMEOUT, Arc::clone(&self).exchange(stream));
            connections.admit(peer.ip(), exchange).await;
        }
        // A connection that has said nothing by now is not waited for.
        connections.finish(Duration::from_secs(1)).await;
    }

    /// Lasts until the client has its response. One that is ended sooner is reset, so that the
    /// kernel keeps nothing for a client that does not read.
    async fn exchange(self: Arc<Self>, mut stream: TcpStream) -> Result<()> {
        let reset = linger {
            l_onoff: 1,
            l_linger: 0,
        };
        setsockopt(&stream, sockopt::Linger, &reset)?;
        let service = service_fn(|request| {
            let admin = Arc::clone(&self);
            async move { Ok::<_, Infallible>(admin.respond(request).await) }
        });
        http1::Builder::new()
            .timer(TokioTimer::new())
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(16 << 10)
            .serve_connection(TokioIo::new(&mut stream), service)
            .await?;
        let _ = stream.read_u8().await;
        // A socket has a peer until both ends have closed, and all that was sent is acknowledged.
        while stream.peer_addr().is_ok() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    async fn respond<B>(&self, request: Request<B>) -> Response<Full<Bytes>> {
        let mut content_type = "text/plain; charset=utf-8";
        let (status, body) = match request.uri().path() {
            _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
                (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into())
            }
            "/livez" => (StatusCode::OK, "ok\n".into()),
            "/readyz" => match &self.readiness.not_ready_reasons()[..] {
                [] => (StatusCode::OK, "ok\n".into()),
                not_ready_reasons => (
                    StatusCode::SERVICE_UNAVAILABLE,
                    (not_ready_reasons.join("\n") + "\n").into(),
                ),
            },
            "/status" => {
                content_type = "application/json";
                let status = serde_json::to_vec(&self.control.status());
                (StatusCode::OK, status.unwrap_or_default().into())
            }
            "/metrics" => {
                content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
                match self.scrapes.text().await {
                    Some(text) => (StatusCode::OK, text),
                    None => (StatusCode::INTERNAL_SERVER_ERROR, Bytes::new()),
                }
            }
            _ => (
                StatusCode::NOT_FOUND,
                "try /metrics, /livez or /readyz\n".into(),
            ),
        };
        let mut response = Response::new(Full::new(body));
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    }
}
