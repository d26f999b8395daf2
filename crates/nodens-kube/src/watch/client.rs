//! Requests to the API server, each with a deadline.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use bytes::BytesMut;
use http::header::{ACCEPT, RETRY_AFTER, USER_AGENT};
use http::{Request, Uri};
use http_body_util::{BodyExt as _, Limited};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use prost::Message as _;
use tokio::time::{Instant, timeout_at};

use super::frames::{self, BadFrame};
use crate::proto::Status;

/// How to reach the API server.
#[derive(Clone)]
pub struct Api {
    config: Config,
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

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{0}")]
    Unreachable(String),
    #[error("the connection went silent")]
    Silent,
    #[error("the API server ended it at once")]
    EndedEarly,
    #[error("the API server answered {}: {:?}", .0.code, .0.message)]
    Status(Status),
    #[error(transparent)]
    Frame(#[from] BadFrame),
}

impl Failure {
    /// For a metric's label.
    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::Unreachable(_) | Self::EndedEarly => "connection",
            Self::Silent => "silent",
            Self::Frame(_) => "malformed",
            Self::Status(_) if self.is_expired() || self.is_too_large() => "expired",
            Self::Status(Status {
                code: 401 | 403, ..
            }) => "denied",
            Self::Status(Status { code: 429, .. }) => "throttled",
            Self::Status(_) => "error",
        }
    }

    /// The version asked for is older than the server's history.
    pub(crate) fn is_expired(&self) -> bool {
        matches!(self, Self::Status(Status { code: 410, .. }))
    }

    /// The version asked for is newer than any that the server has, as after an etcd restore.
    pub(crate) fn is_too_large(&self) -> bool {
        matches!(self, Self::Status(status) if status.details.causes.iter().any(|cause| cause.reason == "ResourceVersionTooLarge"))
    }

    pub(crate) fn retry_after(&self) -> Duration {
        let Self::Status(status) = self else {
            return Duration::ZERO;
        };
        Duration::from_secs(
            status
                .details
                .retry_after_seconds
                .clamp(0, 300)
                .unsigned_abs()
                .into(),
        )
    }
}

/// An error and its causes on one line: the outermost alone says "client error".
fn causes(error: &(dyn Error + 'static)) -> String {
    let mut line = String::new();
    for text in std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string)
    {
        if !line.contains(&text) {
            line.extend([if line.is_empty() { "" } else { ": " }, &text]);
        }
    }
    line.replace('\n', " ")
}

impl Api {
    /// Without `kubeconfig`, the usual rules hold: `$KUBECONFIG`, `~/.kube/config`, then the pod's
    /// service account. `server` replaces the address that they give.
    pub async fn new(kubeconfig: Option<&Path>, server: Option<Uri>) -> Result<Self, BadApi> {
        let bad = |error: &(dyn Error + 'static)| BadApi::Kubeconfig(causes(error));
        let mut config = match kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path).map_err(|error| bad(&error))?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                    .await
                    .map_err(|error| bad(&error))?
            }
            None => Config::infer()
                .await
                .map_err(|error| BadApi::NotFound(causes(&error)))?,
        };
        config.cluster_url = server.unwrap_or(config.cluster_url);
        config.connect_timeout = Some(Duration::from_secs(10));
        // Deadlines and retries are the watcher's, where they are counted.
        config.read_timeout = None;
        config.default_retry = false;
        Client::try_from(config.clone()).map_err(|error| bad(&error))?;
        Ok(Self { config })
    }

    pub fn url(&self) -> &Uri {
        &self.config.cluster_url
    }

    /// One key of a ConfigMap.
    pub async fn config_map(
        &self,
        namespace: &str,
        name: &str,
        key: &str,
    ) -> Result<String, String> {
        let maps = kube::Api::<ConfigMap>::namespaced(
            self.client().map_err(|failure| failure.to_string())?,
            namespace,
        );
        let map = tokio::time::timeout(Duration::from_secs(15), maps.get(name))
            .await
            .map_err(|_| Failure::Silent.to_string())?;
        let map = map.map_err(|error| {
            if let kube::Error::Api(status) = error {
                status.message
            } else {
                causes(&error)
            }
        })?;
        map.data
            .and_then(|mut data| data.remove(key))
            .ok_or_else(|| format!("it has no key {key}"))
    }

    /// A client with no connection yet, and fresh credentials.
    pub(crate) fn client(&self) -> Result<Client, Failure> {
        Client::try_from(self.config.clone()).map_err(|error| Failure::Unreachable(causes(&error)))
    }
}

/// The body of a successful response.
pub(crate) struct Stream {
    body: Body,
    pub input: BytesMut,
}

impl Stream {
    pub(crate) async fn open(
        client: &Client,
        path: &str,
        deadline: Instant,
    ) -> Result<Self, Failure> {
        let request = Request::get(path)
            .header(ACCEPT, "application/vnd.kubernetes.protobuf")
            .header(USER_AGENT, concat!("nodens/", env!("CARGO_PKG_VERSION")))
            .body(Body::from(Vec::new()))
            .map_err(|error| Failure::Unreachable(causes(&error)))?;
        let response = timeout_at(deadline, client.send(request))
            .await
            .map_err(|_| Failure::Silent)?;
        let (head, body) = response
            .map_err(|error| Failure::Unreachable(causes(&error)))?
            .into_parts();
        if head.status.is_success() {
            return Ok(Self {
                body,
                input: BytesMut::new(),
            });
        }
        let collected = timeout_at(deadline, Limited::new(body, 16 << 10).collect()).await;
        let text = collected
            .ok()
            .and_then(Result::ok)
            .map(http_body_util::Collected::to_bytes)
            .unwrap_or_default();
        // Throttling and proxies answer in plain text.
        let status = frames::unwrap(text.clone())
            .ok()
            .and_then(|raw| Status::decode(raw).ok());
        let mut status = status.unwrap_or_else(|| Status {
            message: String::from_utf8_lossy(&text)
                .trim()
                .chars()
                .take(200)
                .collect(),
            ..Status::default()
        });
        status.code = head.status.as_u16().into();
        if let Some(seconds) = head
            .headers
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok())
        {
            status.details.retry_after_seconds = seconds;
        }
        Err(Failure::Status(status))
    }

    /// Adds what arrives next to the input. False at the end.
    pub(crate) async fn fill(&mut self, deadline: Instant) -> Result<bool, Failure> {
        let frame = timeout_at(deadline, self.body.frame())
            .await
            .map_err(|_| Failure::Silent)?;
        let Some(frame) = frame else { return Ok(false) };
        if let Some(data) = frame
            .map_err(|error| Failure::Unreachable(causes(&error)))?
            .data_ref()
        {
            self.input.extend_from_slice(data);
        }
        Ok(true)
    }
}
