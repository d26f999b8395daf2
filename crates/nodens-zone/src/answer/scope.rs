//! The part of a headless Service's endpoints that a name stands for: a zone's, a node's or a cluster's.

use crate::answer::endpoints::{Endpoints, Members};
use crate::model::slice::Endpoint;
use crate::{Slice, TrafficDistribution, Zone, ZoneConfig};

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

impl<'a> Members<'a> {
    #[inline]
    pub(crate) fn within(self, scope: Scope<'a>) -> Self {
        Self { scope, ..self }
    }

    /// As the Service's own name and its SRV names have them.
    #[inline]
    pub(crate) fn for_this_node(self, config: &ZoneConfig) -> Self {
        if config.same_zone && self.service.distribution.is_some() {
            self.within(Scope::Nearest)
        } else {
            self
        }
    }
}

impl<'a: 'b, 'b> Endpoints<'a, 'b> {
    #[inline]
    pub(crate) fn within(self, scope: Scope<'a>) -> Self {
        Self {
            members: self.members.within(scope),
            ..self
        }
    }

    /// Settles [`Scope::Nearest`] for the slices that `wanted` picks. A zone that lacks one family
    /// or port must not leave its clients without it.
    #[inline]
    pub(crate) fn nearest(self, wanted: impl Fn(&'a Slice) -> bool + Copy) -> Self {
        if self.members.scope != Scope::Nearest {
            return self;
        }
        let by_node = self.service.distribution == Some(TrafficDistribution::PreferSameNode);
        let node = by_node.then_some(Scope::Node);
        let zone = self.zone.node_zone(self.config).map(Scope::Zone);
        let has_any = |scope: &Scope<'a>| self.within(*scope).live_slices().any(wanted);
        self.within(
            node.into_iter()
                .chain(zone)
                .find(has_any)
                .unwrap_or(Scope::All),
        )
    }

    /// The zone that `labels` spell, if a served endpoint is in it. A zone may have dots.
    pub(crate) fn zone_named<'l>(
        self,
        labels: &(impl Iterator<Item = &'l [u8]> + Clone),
    ) -> Option<&'a str> {
        let served = self.every().filter(|&endpoint| self.serves(endpoint));
        served
            .filter(|endpoint| endpoint.address().is_some())
            .filter_map(Endpoint::zone)
            .find(|zone| zone.split('.').map(str::as_bytes).eq(labels.clone()))
    }

    /// Those among which the labels of `endpoint` count: all of a Service's, or those of its own
    /// cluster. An import from no known cluster has no labels.
    #[inline]
    pub(crate) fn around(self, endpoint: Endpoint<'a>) -> Option<Self> {
        let scope = if self.service.id.is_import() {
            Scope::Cluster(endpoint.slice.cluster()?.as_bytes())
        } else {
            Scope::All
        };
        Some(self.within(scope))
    }
}
