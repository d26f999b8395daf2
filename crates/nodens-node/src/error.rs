//! Why the node could not be read or changed.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {what}: {cause}{}", if cause.kind() == io::ErrorKind::PermissionDenied { "; this needs root with CAP_NET_ADMIN" } else { "" })]
    System { what: String, cause: io::Error },
    #[error("{program} failed: {stderr:?}")]
    Program {
        program: &'static str,
        stderr: String,
    },
    #[error("{0}")]
    Table(String),
}

impl Error {
    pub(crate) fn system(what: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::System {
            what: what.into(),
            cause,
        }
    }
}
