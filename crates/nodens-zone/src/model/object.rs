//! The kinds of object that the zone is made of.

use std::fmt;
use std::sync::Arc;

use super::fields::{BadObject, Id, label};
use super::service::Service;
use super::slice::Slice;
use crate::variants::enum_with_all;

enum_with_all! {
    /// What is watched. Every match on it is exhaustive, so the compiler leads the way to add one.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub enum Kind {
        Namespace,
        Service,
        EndpointSlice,
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Object {
    Namespace(Id),
    Service(Arc<Service>),
    Slice(Arc<Slice>),
}

impl Object {
    pub fn namespace(name: &str) -> Result<Self, BadObject> {
        Ok(Self::Namespace(Id::new("", label("name", name)?)))
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Namespace(_) => Kind::Namespace,
            Self::Service(_) => Kind::Service,
            Self::Slice(_) => Kind::EndpointSlice,
        }
    }

    pub fn id(&self) -> &Id {
        match self {
            Self::Namespace(id) => id,
            Self::Service(service) => &service.id,
            Self::Slice(slice) => &slice.id,
        }
    }
}
