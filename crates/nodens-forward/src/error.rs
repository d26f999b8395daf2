//! How asking an upstream fails.

use std::io;

use nodens_wire::{Answer, BadAnswer, Rcode, Reason};

/// An exchange that brought no reply.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ExchangeError {
    /// The node is short of descriptors or ports. That says nothing about the upstream.
    #[error("no socket: {0}")]
    NoSocket(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("a bad reply: {0}")]
    Reply(#[from] BadAnswer),
    /// The client has had its share of the connections, or of the memory for replies.
    #[error("the client is over its limit")]
    OverLimit,
}

impl From<&io::Error> for ExchangeError {
    fn from(error: &io::Error) -> Self {
        if is_out_of_resources(error) {
            Self::NoSocket(error.to_string())
        } else {
            Self::Unreachable(error.to_string())
        }
    }
}

#[cfg(target_os = "linux")]
fn is_out_of_resources(error: &io::Error) -> bool {
    use nix::libc::{EAGAIN, EMFILE, ENFILE, ENOBUFS, ENOMEM};
    matches!(
        error.raw_os_error(),
        Some(EMFILE | ENFILE | ENOBUFS | ENOMEM | EAGAIN)
    )
}

/// Only commands run on other systems. They print the error, and track no upstream's health.
#[cfg(not(target_os = "linux"))]
fn is_out_of_resources(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::OutOfMemory
}

impl From<io::Error> for ExchangeError {
    fn from(error: io::Error) -> Self {
        Self::from(&error)
    }
}

/// An outcome that does not tell whether the name has records: no reply, or a code such as SERVFAIL.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub reason: Reason,
    /// What the client is told. Where an upstream said it, it has that one's extended errors.
    pub answer: Answer,
}

impl Failure {
    /// Passes NOERROR and NXDOMAIN answers through, and turns any other reply into a failure.
    pub(crate) fn check(mut answer: Answer) -> Result<Answer, Self> {
        let reason = match answer.rcode {
            Rcode::NOERROR if answer.is_referral() && !answer.truncated => {
                return Err(Reason::UpstreamReferral.into());
            }
            Rcode::NOERROR | Rcode::NXDOMAIN => return Ok(answer),
            // A client can act on these two. Any other code would blame its query for ours.
            Rcode::REFUSED => Reason::UpstreamRefused,
            Rcode::NOTIMP => Reason::UpstreamNotImplemented,
            _ => Reason::UpstreamFailed,
        };
        answer.rcode = reason.rcode().unwrap_or(Rcode::SERVFAIL);
        Err(Self { reason, answer })
    }
}

impl From<Reason> for Failure {
    fn from(reason: Reason) -> Self {
        Self {
            reason,
            answer: Answer::empty(reason.rcode().unwrap_or(Rcode::SERVFAIL)),
        }
    }
}

impl From<ExchangeError> for Failure {
    fn from(error: ExchangeError) -> Self {
        Self::from(match error {
            ExchangeError::NoSocket(_) => Reason::NoSocket,
            ExchangeError::Unreachable(_) => Reason::UpstreamUnreachable,
            ExchangeError::Reply(_) => Reason::UpstreamBadReply,
            ExchangeError::OverLimit => Reason::ClientLimit,
        })
    }
}
