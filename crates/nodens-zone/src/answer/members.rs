//! A Service together with its slices, and how to find one by name.

use std::sync::Arc;

use nodens_wire::Name;

use crate::answer::scope::Scope;
use crate::index::budget::Budget;
use crate::index::snapshot::{Group, SliceNumber};
use crate::model::slice::Endpoint;
use crate::{AddressType, Service, Slice, Zone, ZoneConfig};

/// A Service with its slices.
#[derive(Clone, Copy)]
pub(crate) struct Members<'a> {
    pub service: &'a Service,
    pub slices: &'a [(SliceNumber, Arc<Slice>)],
    pub scope: Scope<'a>,
}

impl<'a> Members<'a> {
    /// `id` is `namespace/name`.
    #[inline]
    pub(crate) fn of(zone: &'a Zone, id: &[u8]) -> Option<Self> {
        let Group { service, slices } = &**zone.groups.get(id)?;
        Some(Self {
            service: service.as_ref()?,
            slices,
            scope: Scope::All,
        })
    }

    /// The first served name, in sorted order, of the slices of type FQDN.
    pub(crate) fn first_fqdn(self, budget: &Budget) -> Option<&'a Name> {
        let slices = budget
            .meter(self.slices.iter())
            .filter(|(_, slice)| slice.address_type() == AddressType::Fqdn);
        let served = slices
            .flat_map(|(_, slice)| budget.meter(slice.endpoints()))
            .filter(|&endpoint| self.service.serves(endpoint));
        let text = |name: &'a Name| name.labels().flat_map(|label| b".".iter().chain(label));
        served
            .filter_map(Endpoint::fqdn)
            .min_by(|a, b| text(a).cmp(text(b)))
            .filter(|_| !budget.is_spent())
    }

    #[inline]
    pub(crate) fn within(self, scope: Scope<'a>) -> Self {
        Self { scope, ..self }
    }

    /// Narrows them to the nearest endpoints, if the Service's `trafficDistribution` asks for that.
    #[inline]
    pub(crate) fn for_this_node(self, config: &ZoneConfig) -> Self {
        if config.same_zone && self.service.distribution.is_some() {
            self.within(Scope::Nearest)
        } else {
            self
        }
    }
}

impl Zone {
    #[inline]
    pub(crate) fn members(&self, namespace: &[u8], service: &[u8]) -> Option<Members<'_>> {
        self.group(namespace, service, b"")
            .filter(|members| !members.service.id.is_import())
    }

    #[inline]
    pub(crate) fn group(&self, namespace: &[u8], name: &[u8], mark: &[u8]) -> Option<Members<'_>> {
        let mut id = [0; 128];
        let mut len = 0;
        for part in [namespace, b"/", name, mark] {
            id.get_mut(len..len + part.len())?.copy_from_slice(part);
            len += part.len();
        }
        Members::of(self, &id[..len])
    }
}
