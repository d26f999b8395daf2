//! Which namespaces and Services the settings give names to. The index holds them all.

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
}
