//! The part of a headless Service's endpoints that a name stands for: a zone's, a node's or a cluster's.

use crate::model::slice::Endpoint;
use crate::{Zone, ZoneConfig};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Scope<'a> {
    All,
    /// This node's, this zone's or all, whichever is first to have the records that are asked for.
    Nearest,
    Node,
    Zone(&'a str),
    /// Of a ServiceImport.
    Cluster(&'a [u8]),
}

impl Scope<'_> {
    #[inline]
    pub(crate) fn is_whole(self) -> bool {
        matches!(self, Self::All | Self::Nearest)
    }

    #[inline]
    pub(crate) fn admits(self, endpoint: Endpoint<'_>) -> bool {
        match self {
            Self::All | Self::Nearest => true,
            Self::Node => endpoint.is_local(),
            Self::Zone(zone) => endpoint.zone() == Some(zone),
            Self::Cluster(cluster) => endpoint.slice.cluster().map(str::as_bytes) == Some(cluster),
        }
    }
}

impl Zone {
    /// The topology zone of the node that this agent serves, if it is known.
    pub(crate) fn node_zone<'a>(&'a self, config: &'a ZoneConfig) -> Option<&'a str> {
        config
            .node_zone
            .as_deref()
            .or(self.node_location.as_deref())
    }
}
