//! `/livez`, `/readyz` and `/metrics`.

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
use nodens_server::{Acceptor, is_shared};
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use super::readiness::Readiness;

/// Past it, a new connection is closed. The port is open to the node's network.
const MAX_CONNECTIONS: usize = 64;
/// For a whole exchange. There is one to a connection, so none lingers on an agent that is stopping.
const TIMEOUT: Duration = Duration::from_secs(5);

/// The admin address, which an old and a new agent share as they share the DNS addresses.
pub(crate) struct AdminPort {
    address: SocketAddr,
    admin: Arc<Admin>,
    stop: CancellationToken,
    serving: Option<JoinHandle<()>>,
}

impl AdminPort {
    pub(crate) fn new(address: SocketAddr, registry: Registry, readiness: Arc<Readiness>) -> Self {
        Self {
            address,
            admin: Arc::new(Admin {
                registry,
                readiness,
            }),
            stop: CancellationToken::new(),
            serving: None,
        }
    }

    /// An agent that does not serve DNS yet must not answer for one that does.
    pub(crate) fn open_if_free(&mut self) -> Result<()> {
        if self.serving.is_some() || is_shared(self.address).with_context(|| self.failure())? {
            Ok(())
        } else {
            self.open()
        }
    }

    pub(crate) fn open(&mut self) -> Result<()> {
        if self.serving.is_none() {
            let acceptor =
                Acceptor::bind(self.address, self.stop.clone()).with_context(|| self.failure())?;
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
    registry: Registry,
    readiness: Arc<Readiness>,
}

impl Admin {
    /// Returns once the acceptor has stopped and every request is answered.
    async fn serve(self: Arc<Self>, mut acceptor: Acceptor) {
        let mut connections = JoinSet::new();
        while let Some((stream, _)) = acceptor.accept().await {
            while connections.try_join_next().is_some() {}
            if connections.len() < MAX_CONNECTIONS {
                let admin = Arc::clone(&self);
                let service = service_fn(move |request| {
                    std::future::ready(Ok::<_, Infallible>(admin.respond(&request)))
                });
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new())
                    .keep_alive(false)
                    .max_buf_size(16 << 10);
                connections.spawn(tokio::time::timeout(
                    TIMEOUT,
                    http.serve_connection(TokioIo::new(stream), service),
                ));
            }
        }
        // A connection that has said nothing by now is not waited for.
        let _ = tokio::time::timeout(Duration::from_secs(1), connections.join_all()).await;
    }

    fn respond<B>(&self, request: &Request<B>) -> Response<Full<Bytes>> {
        let mut content_type = "text/plain; charset=utf-8";
        let (status, body) = match request.uri().path() {
            _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
                (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".to_owned())
            }
            "/livez" => (StatusCode::OK, "ok\n".to_owned()),
            "/readyz" => match &self.readiness.not_ready_reasons()[..] {
                [] => (StatusCode::OK, "ok\n".to_owned()),
                not_ready_reasons => (
                    StatusCode::SERVICE_UNAVAILABLE,
                    not_ready_reasons.join("\n") + "\n",
                ),
            },
            "/metrics" => {
                content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
                let mut text = String::new();
                (
                    encode(&mut text, &self.registry)
                        .map_or(StatusCode::INTERNAL_SERVER_ERROR, |()| StatusCode::OK),
                    text,
                )
            }
            _ => (
                StatusCode::NOT_FOUND,
                "try /metrics, /livez or /readyz\n".to_owned(),
            ),
        };
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    }
}
