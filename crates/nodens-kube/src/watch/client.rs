//! Requests to the API server, each with a deadline.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, RETRY_AFTER, USER_AGENT};
use http::response::Parts;
use http::{HeaderValue, Request, Uri, Version};
use http_body_util::{BodyExt as _, Limited};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use prost::Message as _;
use tokio::time::{Instant, timeout_at};

use super::failure::{Failure, causes};
use super::frames;
use super::gzip::Gunzip;
use super::json::{self, Shape, Transcoder};
use super::proxy::{Proxy, ProxySettings};
use super::state;
use super::transport::{self, Pinged};
use crate::proto::Status;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The most that is read of a refusal.
const MAX_REFUSAL_BYTES: usize = 16 << 10;
/// The most that is quoted of one in plain text.
const MAX_QUOTED_CHARS: usize = 200;

/// How to reach the API server.
#[derive(Clone)]
pub struct Api {
    config: Config,
    proxy: Option<Proxy>,
}

#[derive(Debug, thiserror::Error)]
pub enum BadApi {
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(String),
    #[error(
        "no cluster found: not in a pod, and no usable kubeconfig; give --kubeconfig FILE, or --from PATH to read manifests ({0})"
    )]
    NotFound(String),
}

impl Api {
    /// Without `kubeconfig`, the usual rules hold: `$KUBECONFIG`, `~/.kube/config`, then the pod's
    /// service account. `context` replaces the kubeconfig's current context, and `server` replaces the
    /// API server's address.
    pub async fn in_context(
        kubeconfig: Option<&Path>,
        context: Option<&str>,
        server: Option<Uri>,
    ) -> Result<Self, BadApi> {
        let bad = |error: &(dyn Error + 'static)| BadApi::Kubeconfig(causes(error));
        let mut config = if kubeconfig.is_some() || context.is_some() {
            let file = read_kubeconfig(kubeconfig).map_err(|error| bad(&error))?;
            let options = KubeConfigOptions {
                context: context.map(str::to_owned),
                ..KubeConfigOptions::default()
            };
            Config::from_custom_kubeconfig(file, &options)
                .await
                .map_err(|error| bad(&error))?
        } else {
            Config::infer()
                .await
                .map_err(|error| BadApi::NotFound(causes(&error)))?
        };
        config.cluster_url = server.unwrap_or(config.cluster_url);
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // The watcher sets deadlines and retries itself, so that it can count them.
        config.read_timeout = None;
        config.default_retry = false;
        // kube sets `proxy_url` only for a kubeconfig. A pod's service account never uses a proxy.
        let mut proxy = None;
        if config.proxy_url.take().is_some() {
            let settings = ProxySettings::from_environment(proxy_url_in(kubeconfig, context));
            proxy = settings
                .proxy_for(&config.cluster_url)
                .map_err(|error| bad(&error))?;
        }
        if let Some(proxy) = &proxy {
            tracing::info!(proxy = %proxy.url(), "the API server is reached through a proxy");
        }
        Ok(Self { config, proxy })
    }

    /// Loads the credentials once, which may run a program that the kubeconfig names.
    pub(crate) fn check(&self) -> Result<(), BadApi> {
        let client = self.client().map(drop);
        client.map_err(|error| BadApi::Kubeconfig(causes(&error)))
    }

    /// Whether its credentials come from a program, as with the plugins of cloud providers.
    pub fn runs_a_program(&self) -> bool {
        self.config.auth_info.exec.is_some() || self.config.auth_info.auth_provider.is_some()
    }

    /// The files that a client reads again later, since they are renewed.
    pub fn credential_files(&self) -> Vec<PathBuf> {
        let user = &self.config.auth_info;
        let files = [
            (user.token_file.as_ref()).filter(|_| user.token.is_none()),
            (user.client_certificate.as_ref()).filter(|_| user.client_certificate_data.is_none()),
            (user.client_key.as_ref()).filter(|_| user.client_key_data.is_none()),
        ];
        let files = files.into_iter().flatten().map(PathBuf::from);
        files.chain(self.config.root_cert_file.clone()).collect()
    }

    pub fn replace_credential_file(&mut self, old: &Path, new: &str) {
        let user = &mut self.config.auth_info;
        let files = [
            &mut user.token_file,
            &mut user.client_certificate,
            &mut user.client_key,
        ];
        for file in files
            .into_iter()
            .flatten()
            .filter(|file| Path::new(file) == old)
        {
            new.clone_into(file);
        }
        if self.config.root_cert_file.as_deref() == Some(old) {
            self.config.root_cert_file = Some(new.into());
        }
    }

    pub(crate) fn url(&self) -> &Uri {
        &self.config.cluster_url
    }

    /// A client with no connection yet, and fresh credentials.
    pub(crate) fn client(&self) -> Result<Client, Failure> {
        let client = match &self.proxy {
            Some(proxy) => proxy.client(&self.config),
            None => Client::try_from(self.config.clone()),
        };
        client.map_err(|error| Failure::unreachable(&error))
    }

    /// A client for a watcher. Its HTTP/2 connection sends pings, to notice a server that is gone.
    pub(crate) fn pinging_client(&self) -> Result<Client, Failure> {
        if self.proxy.is_some() {
            return self.client();
        }
        let client = transport::client_over(transport::tcp(&self.config), &self.config);
        client.map_err(|error| Failure::unreachable(&error))
    }
}

fn read_kubeconfig(path: Option<&Path>) -> Result<Kubeconfig, KubeconfigError> {
    match path {
        Some(path) => Kubeconfig::read_from(path),
        None => Kubeconfig::read(),
    }
}

/// The `proxy-url` of the context's cluster.
fn proxy_url_in(kubeconfig: Option<&Path>, context: Option<&str>) -> Option<String> {
    let file = read_kubeconfig(kubeconfig).ok()?;
    let current = context.map(str::to_owned).or(file.current_context)?;
    let mut contexts = file.contexts.into_iter();
    let context = contexts.find(|entry| entry.name == current)?.context?;
    let mut clusters = file.clusters.into_iter();
    clusters
        .find(|entry| entry.name == context.cluster)?
        .cluster?
        .proxy_url
}

/// The body of a successful response.
pub(crate) struct Stream {
    body: Body,
    gunzip: Option<Gunzip>,
    transcoder: Option<Transcoder>,
    /// Whether its connection has HTTP/2 pings, and so fails when the server stops answering.
    pub is_pinged: bool,
    /// In protobuf, whatever the response is in.
    pub input: BytesMut,
}

impl Stream {
    pub(crate) async fn open(
        client: &Client,
        path: &str,
        purpose: state::Request,
        is_json: bool,
    ) -> Result<Self, Failure> {
        let deadline = Instant::now() + purpose.timeout();
        let json = is_json.then_some(match purpose {
            state::Request::Watch { .. } => Shape::Watch,
            _ => Shape::List,
        });
        let format = match json {
            Some(_) => "application/json",
            None => "application/vnd.kubernetes.protobuf",
        };
        let mut request = Request::get(path)
            .header(ACCEPT, format)
            .header(USER_AGENT, concat!("nodens/", env!("CARGO_PKG_VERSION")))
            .body(Body::from(Vec::new()))
            .map_err(|error| Failure::unreachable(&error))?;
        if matches!(purpose, state::Request::List(_)) {
            let gzip = HeaderValue::from_static("gzip");
            request.headers_mut().insert(ACCEPT_ENCODING, gzip);
        } else {
            // A check must reach the server that the watch will.
            request.extensions_mut().insert(Pinged);
        }
        let response = timeout_at(deadline, client.send(request))
            .await
            .map_err(|_| Failure::Silent)?;
        let (head, body) = response
            .map_err(|error| Failure::unreachable(&error))?
            .into_parts();
        if head.status.is_success() {
            let encoding = head.headers.get(CONTENT_ENCODING);
            return Ok(Self {
                body,
                gunzip: encoding
                    .is_some_and(|name| name == "gzip")
                    .then(Gunzip::new),
                is_pinged: head.version == Version::HTTP_2,
                transcoder: json.map(Transcoder::new),
                input: BytesMut::new(),
            });
        }
        let limited = Limited::new(body, MAX_REFUSAL_BYTES);
        let body = match timeout_at(deadline, limited.collect()).await {
            Ok(Ok(collected)) => collected.to_bytes(),
            _ => Bytes::new(),
        };
        Err(Failure::Status(refusal(&head, &body)))
    }

    /// Adds what arrives next to the input. False at the end.
    pub(crate) async fn fill(&mut self, deadline: Instant) -> Result<bool, Failure> {
        let broken = |error| Failure::unreachable(&error);
        if let Some(gunzip) = &mut self.gunzip
            && !gunzip.packed.is_empty()
        {
            let plain = gunzip.step().map_err(broken)?;
            self.take(&plain)?;
            return Ok(true);
        }
        let frame = match timeout_at(deadline, self.body.frame()).await {
            Ok(Some(Ok(frame))) => frame,
            Ok(Some(Err(error))) if self.is_pinged => return Err(Failure::Broken(causes(&error))),
            Ok(Some(Err(error))) => return Err(Failure::unreachable(&error)),
            Ok(None) => {
                let before = self.input.len();
                if let Some(gunzip) = self.gunzip.take() {
                    self.take(&gunzip.finish().map_err(broken)?)?;
                }
                if let Some(transcoder) = self.transcoder.take() {
                    transcoder.finish(&mut self.input)?;
                }
                return Ok(self.input.len() > before);
            }
            Err(_) => return Err(Failure::Silent),
        };
        let data = frame.into_data().unwrap_or_default();
        match &mut self.gunzip {
            Some(gunzip) => gunzip.packed = data,
            None => self.take(&data)?,
        }
        Ok(true)
    }

    fn take(&mut self, plain: &[u8]) -> Result<(), Failure> {
        match &mut self.transcoder {
            Some(transcoder) => transcoder.push(plain, &mut self.input)?,
            None => self.input.extend_from_slice(plain),
        }
        Ok(())
    }
}

/// The `Status` of a response with an error code.
fn refusal(head: &Parts, body: &Bytes) -> Status {
    let raw = frames::unwrap(body.clone()).ok();
    let mut status = raw
        .and_then(|raw| Status::decode(raw).ok())
        .or_else(|| json::status(body).ok())
        .unwrap_or_else(|| {
            // Throttling and proxies answer in plain text.
            let text = String::from_utf8_lossy(body);
            Status {
                message: text.trim().chars().take(MAX_QUOTED_CHARS).collect(),
                ..Status::default()
            }
        });
    status.code = head.status.as_u16().into();
    let retry_after = head.headers.get(RETRY_AFTER);
    if let Some(seconds) = retry_after.and_then(|value| value.to_str().ok()?.parse().ok()) {
        status.details.retry_after_seconds = seconds;
    }
    status
}
