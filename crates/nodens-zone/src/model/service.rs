//! What DNS needs of a Service.

use std::net::IpAddr;

use nodens_wire::Name;

use super::fields::{BadObject, Id, Port, label};

#[derive(Debug, PartialEq, Eq)]
pub struct Service {
    pub(crate) id: Id,
    pub(crate) kind: ServiceKind,
    pub(crate) ports: Box<[Port]>,
    pub(crate) publish_not_ready: bool,
    /// No answer depends on it, but the advice for a Service with no slices does.
    pub(crate) has_selector: bool,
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
        })
    }

    #[must_use]
    pub fn with_selector(self, has_selector: bool) -> Self {
        Self {
            has_selector,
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
