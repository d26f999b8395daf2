//! Everything that claims an address.

use std::collections::HashSet;
use std::net::IpAddr;

use crate::answer::endpoints::Endpoints;
use crate::index::budget::Budget;
use crate::{Zone, ZoneConfig};

impl Zone {
    /// One line for each claimant, saying what became of its claim.
    pub(super) fn claimants(
        &self,
        config: &ZoneConfig,
        address: IpAddr,
        budget: &Budget,
    ) -> Vec<String> {
        let service = self.service_at(config, address, budget);
        let mut winners = HashSet::new();
        let _ = self.pointers(
            config,
            address,
            budget,
            |_| true,
            |name, _| {
                winners.insert(name);
                Ok(())
            },
        );
        let mut lines: Vec<_> = (self.endpoints_at(address, budget))
            .map(|endpoint| {
                let target = Endpoints::serving(self, config, endpoint, budget).map(|all| all.canonical_name(endpoint));
                let outcome = match (&endpoint.slice.owner, target) {
                    (None, None) => "nothing, since the slice has no kubernetes.io/service-name label".to_owned(),
                    (Some(owner), None) if self.service(owner).is_none() => format!("nothing, since there is no Service {owner}"),
                    (Some(owner), None) if self.service(owner).is_some_and(|service| !self.serves_service(config, service)) => format!("nothing, since the settings do not select {owner}"),
                    (Some(owner), None) if endpoint.is_ready() => format!("nothing, since {owner} is an ExternalName"),
                    (_, None) => "nothing, since it is not ready".to_owned(),
                    (_, Some(None)) => "nothing, since higher ranks have taken its labels".to_owned(),
                    (_, Some(Some(name))) if service.is_some() => format!("{name}, which loses to the cluster IP"),
                    (_, Some(Some(name))) if winners.contains(&name) => format!("{name}, the PTR"),
                    (_, Some(Some(name))) => format!("{name}, which loses: a hostname comes first, then a pod's name, a headless Service, the alphabet"),
                };
                format!("claimed by {endpoint} in the slice {}, which gives {outcome}", endpoint.slice.id)
            })
            .collect();
        let others = budget.meter(self.services_at(address));
        lines.extend(
            others
                .filter(|other| !other.id.is_import() && !self.serves_service(config, other))
                .map(|other| {
                    format!(
                        "claimed by the Service {}, which the settings do not select",
                        other.id
                    )
                }),
        );
        lines.sort();
        lines.splice(
            ..0,
            service
                .map(|service| format!("claimed by the Service {} as its cluster IP", service.id)),
        );
        lines
    }
}
