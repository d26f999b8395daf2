//! What DNS needs of a Service. A ServiceImport has the same fields.

use std::net::IpAddr;

use nodens_wire::Name;

use super::fields::{BadObject, Id, Port, label};
use super::selector::LabelSet;

#[derive(Debug, PartialEq, Eq)]
pub struct Service {
    pub(crate) id: Id,
    pub(crate) kind: ServiceKind,
    pub(crate) ports: Box<[Port]>,
    pub(crate) publish_not_ready: bool,
    /// No answer depends on it, but the advice for a Service with no slices does.
    pub(crate) has_selector: bool,
    pub(crate) labels: LabelSet,
    pub(crate) distribution: Option<TrafficDistribution>,
    pub(crate) external: Option<Box<External>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrafficDistribution {
    PreferSameZone,
    PreferSameNode,
}

/// How a Service is reached from outside the cluster.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum External {
    Addresses(Box<[IpAddr]>),
    Hostname(Box<Name>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum ServiceKind {
    /// Empty in a manifest that the API has not seen yet.
    ClusterIp(Box<[IpAddr]>),
    Headless,
    ExternalName(Box<Name>),
}

impl Service {
    pub fn new(
        namespace: &str,
        name: &str,
        kind: ServiceKind,
        ports: Vec<Port>,
        publish_not_ready: bool,
    ) -> Result<Self, BadObject> {
        let id = Id::new(label("namespace", namespace)?, label("name", name)?);
        Ok(Self {
            id,
            kind,
            ports: ports.into(),
            publish_not_ready,
            has_selector: false,
            labels: LabelSet::default(),
            distribution: None,
            external: None,
        })
    }

    #[must_use]
    pub fn with_selector(self, has_selector: bool) -> Self {
        Self {
            has_selector,
            ..self
        }
    }

    #[must_use]
    pub fn with_labels(self, labels: LabelSet) -> Self {
        Self { labels, ..self }
    }

    #[must_use]
    pub fn with_distribution(self, distribution: Option<TrafficDistribution>) -> Self {
        Self {
            distribution,
            ..self
        }
    }

    /// With its external and load balancer's addresses. A CNAME cannot stand beside those, so the
    /// load balancer's `hostname` counts only if there are none.
    #[must_use]
    pub fn with_external(self, mut addresses: Vec<IpAddr>, hostname: Option<Name>) -> Self {
        addresses.sort_unstable();
        addresses.dedup();
        let external = if addresses.is_empty() {
            hostname.map(|name| External::Hostname(Box::new(name)))
        } else {
            Some(External::Addresses(addresses.into()))
        };
        Self {
            external: external.map(Box::new),
            ..self
        }
    }

    /// The ServiceImport with the same fields.
    #[must_use]
    pub fn imported(self) -> Self {
        Self {
            id: self.id.of_import(),
            ..self
        }
    }

    /// Whether it should have a cluster IP and has none yet.
    pub fn is_pending(&self) -> bool {
        matches!(&self.kind, ServiceKind::ClusterIp(addresses) if addresses.is_empty())
    }

    pub(crate) fn is_headless(&self) -> bool {
        self.kind == ServiceKind::Headless
    }

    pub(crate) fn cluster_ips(&self) -> &[IpAddr] {
        match &self.kind {
            ServiceKind::ClusterIp(addresses) => addresses,
            ServiceKind::Headless | ServiceKind::ExternalName(_) => &[],
        }
    }
}
