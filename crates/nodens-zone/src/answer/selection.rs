//! Which namespaces and Services the settings give names to. The index holds them all.

use std::net::IpAddr;

use crate::index::budget::Budget;
use crate::index::snapshot::Coverage;
use crate::{LabelSet, Selection, Service, Zone, ZoneConfig};

impl Selection {
    #[inline]
    fn has_every_namespace(&self) -> bool {
        self.namespaces.is_empty() && self.namespace_labels.is_empty()
    }

    pub(crate) fn lists(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.contains(namespace)
    }
}

impl Zone {
    /// Whether it exists, and is selected.
    #[inline]
    pub(crate) fn serves_namespace(&self, config: &ZoneConfig, name: &[u8]) -> bool {
        let selection = &config.selection;
        let Some((id, namespace)) = self.namespaces.get_key_value(name) else {
            return false;
        };
        let none = LabelSet::default();
        let labels = namespace.labels.as_ref().unwrap_or(&none);
        selection.has_every_namespace()
            || selection.lists(id.name())
                && (selection.namespace_labels).matches_namespace(id.name(), labels)
    }

    #[inline]
    pub(crate) fn serves_service(&self, config: &ZoneConfig, service: &Service) -> bool {
        let selection = &config.selection;
        selection.service_labels.matches(&service.labels)
            && (config.clusterset_domain.is_some() || !service.id.is_import())
            && (selection.has_every_namespace()
                || self.serves_namespace(config, service.id.namespace().as_bytes()))
    }

    /// The Service with this cluster IP. Only files can give two the same; then the first by name.
    /// Anyone may write a ServiceImport's address, so that counts only if no endpoint has it.
    pub(crate) fn service_at(
        &self,
        config: &ZoneConfig,
        address: IpAddr,
        budget: &Budget,
    ) -> Option<&Service> {
        let first = budget
            .meter(self.services_at(address))
            .filter(|service| self.serves_service(config, service))
            .min_by_key(|service| (service.id.is_import(), &service.id));
        first.filter(|service| {
            let is_whole = self.coverage == Coverage::All;
            !service.id.is_import() || is_whole && !self.has_pointer(config, address, budget)
        })
    }
}
