//! How an exchange with an upstream fails.

use std::io;

use nodens_wire::{BadAnswer, Reason};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ExchangeError {
    #[error("no reply in time")]
    Timeout,
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    Connection(String),
    #[error("a bad reply: {0}")]
    Reply(#[from] BadAnswer),
}

impl ExchangeError {
    pub(crate) fn reason(&self) -> Reason {
        match self {
            Self::Timeout => Reason::UpstreamTimeout,
            Self::Io(_) | Self::Connection(_) => Reason::UpstreamUnreachable,
            Self::Reply(_) => Reason::UpstreamBadReply,
        }
    }
}
