//! The kinds of object that the zone is made of.

use std::fmt;
use std::sync::Arc;

use super::fields::{BadObject, Id, label};
use super::selector::LabelSet;
use super::service::Service;
use super::slice::Slice;
use crate::variants::enum_with_all;

enum_with_all! {
    /// What is watched. Every match on it is exhaustive, so the compiler leads the way to add one.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub enum Kind {
        Namespace,
        Service,
        EndpointSlice,
        ServiceImport,
    }
}

impl Kind {
    /// Whether it is watched only on demand, and the zone is synced without it.
    pub fn is_optional(self) -> bool {
        match self {
            Self::Namespace | Self::Service | Self::EndpointSlice => false,
            Self::ServiceImport => true,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Object {
    Namespace(Id, LabelSet),
    /// A Service, or a ServiceImport.
    Service(Arc<Service>),
    Slice(Arc<Slice>),
}

impl Object {
    pub fn namespace(name: &str, labels: LabelSet) -> Result<Self, BadObject> {
        Ok(Self::Namespace(Id::new("", label("name", name)?), labels))
    }

    /// Of the nodes that a new slice names, it keeps only which endpoints are on `node`.
    #[must_use]
    pub fn seen_from(mut self, node: Option<&str>) -> Self {
        if let Self::Slice(slice) = &mut self
            && let Some(slice) = Arc::get_mut(slice)
        {
            slice.mark_local(node);
        }
        self
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Namespace(..) => Kind::Namespace,
            Self::Service(service) if service.id.is_import() => Kind::ServiceImport,
            Self::Service(_) => Kind::Service,
            Self::Slice(_) => Kind::EndpointSlice,
        }
    }

    pub fn id(&self) -> &Id {
        match self {
            Self::Namespace(id, _) => id,
            Self::Service(service) => &service.id,
            Self::Slice(slice) => &slice.id,
        }
    }
}
