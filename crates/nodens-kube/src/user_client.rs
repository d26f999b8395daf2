//! What the commands ask of the API, with the rights of whoever runs them.

use std::time::Duration;

use http::{Request, StatusCode};
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use kube::api::{AttachParams, AttachedProcess, ListParams};
use kube::client::UpgradeConnectionError::ProtocolSwitch;
use serde_json::Value;
use tokio::io::{
    AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader, Lines, ReadHalf,
    SimplexStream, WriteHalf,
};

use crate::Api;
use crate::watch::failure::{Failure, causes};

const TIMEOUT: Duration = Duration::from_secs(20);
const PAGE: u32 = 500;
const PIPE_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct UserClient(Client);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    NotFound(String),
    /// The API server has answered, with another error than 404.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Other(String),
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 404 => Self::NotFound(status.message),
            kube::Error::Api(status) => Self::Refused(status.message),
            kube::Error::UpgradeConnection(ProtocolSwitch(StatusCode::FORBIDDEN)) => {
                Self::Other("forbidden: this needs get and create on pods/exec".to_owned())
            }
            error => Self::Other(causes(&error)),
        }
    }
}

fn other(error: impl std::error::Error + 'static) -> ApiError {
    ApiError::Other(causes(&error))
}

async fn in_time<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    let outcome = tokio::time::timeout(TIMEOUT, request).await;
    Ok(outcome.map_err(|_| ApiError::Other(Failure::Silent.to_string()))??)
}

impl UserClient {
    pub fn new(api: &Api) -> Result<Self, ApiError> {
        let client = api.client();
        Ok(Self(
            client.map_err(|failure| ApiError::Other(failure.to_string()))?,
        ))
    }

    /// The object at `path`, such as `/api/v1/nodes/worker-1`.
    pub async fn get(&self, path: &str) -> Result<Value, ApiError> {
        let request = Request::get(path).body(Vec::new()).map_err(other)?;
        in_time(self.0.request(request)).await
    }

    /// Has the API server admit `object` to the collection at `path`, but not store it.
    pub async fn dry_run(&self, path: &str, object: &Value) -> Result<(), ApiError> {
        let request = Request::post(format!("{path}?dryRun=All"))
            .header(http::header::CONTENT_TYPE, "application/json")
            .body(object.to_string().into_bytes());
        in_time(self.0.request::<Value>(request.map_err(other)?))
            .await
            .map(drop)
    }

    /// What `keep` makes of each object of a collection. One page is in memory at a time.
    pub async fn list<T>(
        &self,
        path: &str,
        labels: Option<&str>,
        fields: Option<&str>,
        keep: impl Fn(&Value) -> T,
    ) -> Result<Vec<T>, ApiError> {
        let mut params = ListParams {
            label_selector: labels.map(str::to_owned),
            field_selector: fields.map(str::to_owned),
            limit: Some(PAGE),
            ..ListParams::default()
        };
        let mut kept = Vec::new();
        loop {
            let request = kube::core::Request::new(path).list(&params);
            let page: Value = in_time(self.0.request(request.map_err(other)?)).await?;
            kept.extend(page["items"].as_array().into_iter().flatten().map(&keep));
            match page["metadata"]["continue"].as_str() {
                None | Some("") => return Ok(kept),
                Some(token) => params.continue_token = Some(token.to_owned()),
            }
        }
    }

    /// How many objects a collection has, found by listing only one of them.
    pub async fn count(&self, path: &str) -> Result<u64, ApiError> {
        let page = self.get(&format!("{path}?limit=1")).await?;
        let first = page["items"].as_array().map_or(0, Vec::len) as u64;
        Ok(first + page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0))
    }

    /// Runs `command` in a container, as `kubectl exec` does. Its standard input gets `input`, and
    /// stays open until the [`Exec`] is dropped.
    pub async fn exec(
        &self,
        namespace: &str,
        pod: &str,
        container: &str,
        command: &[&str],
        input: &[u8],
    ) -> Result<Exec, ApiError> {
        let params = AttachParams::default()
            .container(container)
            .stdin(true)
            .max_stdin_buf_size(PIPE_BYTES)
            .max_stdout_buf_size(PIPE_BYTES)
            .max_stderr_buf_size(PIPE_BYTES);
        let pods = kube::Api::<Pod>::namespaced(self.0.clone(), namespace);
        let mut process = in_time(pods.exec(pod, command.iter().copied(), &params)).await?;
        let (Some(mut stdin), Some(stdout)) = (process.stdin(), process.stdout()) else {
            unreachable!("both were asked for");
        };
        stdin.write_all(input).await.map_err(other)?;
        Ok(Exec {
            process,
            _stdin: stdin,
            stdout: BufReader::new(stdout).lines(),
        })
    }
}

/// A command that runs in a container.
pub struct Exec {
    process: AttachedProcess,
    _stdin: WriteHalf<SimplexStream>,
    stdout: Lines<BufReader<ReadHalf<SimplexStream>>>,
}

impl Exec {
    /// The next line of its output. If it fails, the error is the first line of its standard error.
    pub async fn next_line(&mut self) -> Result<Option<String>, ApiError> {
        if let Some(line) = self.stdout.next_line().await.map_err(other)? {
            return Ok(Some(line));
        }
        let (Some(mut stderr), Some(status)) = (self.process.stderr(), self.process.take_status())
        else {
            return Ok(None);
        };
        let mut complaint = String::new();
        stderr.read_to_string(&mut complaint).await.map_err(other)?;
        let status = status.await.unwrap_or_default();
        if status.status.as_deref() == Some("Success") {
            return Ok(None);
        }
        let cause = complaint.lines().next().or(status.message.as_deref());
        let cause = cause.unwrap_or("the connection to the pod broke");
        Err(ApiError::Other(cause.to_owned()))
    }
}
