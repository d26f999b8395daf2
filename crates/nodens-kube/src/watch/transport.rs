//! The connections to the API server.
//!
//! A quiet watch gets no bookmarks unless etcd reports its progress, and TCP's keepalive ends at the
//! first load balancer. So watches go over HTTP/2, whose pings reach the server. Lists stay on
//! HTTP/1.1, which costs that server less for each byte.

use std::time::Duration;

use http::{Request, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt as _};
use kube::{Client, Config};
use tower::{BoxError, Service, ServiceBuilder, service_fn};

/// A ping goes after this much silence, and its reply may take as long again.
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(30);
/// What the server may send ahead of the reader.
const WINDOW: u32 = 256 << 10;

/// Marks a request for the connection that is pinged.
#[derive(Clone, Copy)]
pub(crate) struct Pinged;

pub(crate) fn tcp(config: &Config) -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    tcp
}

/// A client with the TLS and credentials of `config`, whose connections come from `connector`.
pub(crate) fn client_over<C>(connector: C, config: &Config) -> kube::Result<Client>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin,
    C::Future: Send,
    C::Error: Into<BoxError>,
{
    let tls = config.rustls_client_config()?;
    let server_name = config.tls_server_name.clone().map(TryInto::try_into);
    let server_name = server_name
        .transpose()
        .map_err(|error| kube::Error::Service(Box::new(error)))?;
    let https = || {
        let builder = HttpsConnectorBuilder::new()
            .with_tls_config(tls.clone())
            .https_or_http();
        match server_name.clone() {
            Some(name) => builder.with_server_name_resolver(FixedServerNameResolver::new(name)),
            None => builder,
        }
    };
    let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .http2_initial_stream_window_size(WINDOW)
        // hyper's pool would count a connection as idle if all that it carries is a long watch.
        .pool_idle_timeout(None)
        .http2_keep_alive_while_idle(true)
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_timeout(PING_INTERVAL);
    let pinged = builder.build::<_, Body>(
        https()
            .enable_all_versions()
            .wrap_connector(connector.clone()),
    );
    // A list's connection would sit idle, with its buffers, until the next one.
    builder.pool_max_idle_per_host(0);
    let plain = builder.build::<_, Body>(https().enable_http1().wrap_connector(connector));
    let http = service_fn(move |request: Request<Body>| {
        let client = match request.extensions().get() {
            Some(Pinged) => &pinged,
            None => &plain,
        };
        client.request(request)
    });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}
