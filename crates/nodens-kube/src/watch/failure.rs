//! Why a list or a watch failed.

use std::error::Error;
use std::time::Duration;

use super::frames::BadFrame;
use crate::proto::Status;

const MAX_RETRY_AFTER_SECONDS: i32 = 300;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{0}")]
    Unreachable(String),
    #[error("the connection went silent")]
    Silent,
    /// hyper reports both cases with the same error.
    #[error("the connection broke, or a ping got no reply ({0})")]
    Broken(String),
    #[error("the API server ended it at once")]
    EndedEarly,
    #[error("the API server answered {}: {:?}", .0.code, .0.message)]
    Status(Status),
    #[error(transparent)]
    Frame(#[from] BadFrame),
}

impl Failure {
    pub(crate) fn unreachable(error: &(dyn Error + 'static)) -> Self {
        Self::Unreachable(causes(error))
    }

    /// For a metric's label.
    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::Unreachable(_) | Self::Broken(_) | Self::EndedEarly => "connection",
            Self::Silent => "silent",
            Self::Frame(_) => "malformed",
            Self::Status(_) if self.is_expired() || self.is_too_large() => "expired",
            Self::Status(status) => match status.code {
                401 | 403 => "denied",
                429 => "throttled",
                _ => "error",
            },
        }
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        matches!(self, Self::Status(Status { code: 403, .. }))
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Status(Status { code: 404, .. }))
    }

    /// The version asked for is older than the server's history.
    pub(crate) fn is_expired(&self) -> bool {
        matches!(self, Self::Status(Status { code: 410, .. }))
    }

    /// The version asked for is newer than any that the server has: it lags, or etcd was restored.
    pub(crate) fn is_too_large(&self) -> bool {
        let Self::Status(status) = self else {
            return false;
        };
        let mut causes = status.details.causes.iter();
        causes.any(|cause| cause.reason == "ResourceVersionTooLarge")
    }

    /// The fault is in one event, which would come again if the watch were resumed.
    pub(crate) fn is_bad_event(&self) -> bool {
        matches!(
            self,
            Self::Frame(BadFrame::Decode(_) | BadFrame::Json(_) | BadFrame::TooLarge(_))
        )
    }

    pub(crate) fn retry_after(&self) -> Duration {
        let Self::Status(status) = self else {
            return Duration::ZERO;
        };
        let asked = status.details.retry_after_seconds;
        let seconds = asked.clamp(0, MAX_RETRY_AFTER_SECONDS).unsigned_abs();
        Duration::from_secs(seconds.into())
    }
}

/// An error and its causes on one line: the outermost alone says "client error".
pub(crate) fn causes(error: &(dyn Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let text = cause.to_string();
        if !line.contains(&text) {
            line.push_str(": ");
            line.push_str(&text);
        }
    }
    line.replace('\n', " ")
}
