//! The PTR targets of an address.

use std::borrow::Borrow as _;
use std::net::IpAddr;

use nodens_wire::{Full, Name};

use crate::answer::endpoints::Endpoints;
use crate::answer::members::Members;
use crate::answer::node::Origin;
use crate::index::budget::{Budget, MAX_STEPS};
use crate::index::snapshot::Coverage;
use crate::model::label::{Label, Rank};
use crate::model::slice::Endpoint;
use crate::{Service, Zone, ZoneConfig};

/// How many namespaces get their PTR from one pass over the endpoints that have an address.
const BATCH: usize = 32;

#[derive(Clone, Copy)]
struct Claim<'a, 'b> {
    all: Endpoints<'a, 'b>,
    endpoint: Endpoint<'a>,
    label: Label<'a>,
}

impl<'a: 'b, 'b> Claim<'a, 'b> {
    fn new(all: Endpoints<'a, 'b>, endpoint: Endpoint<'a>) -> Option<Self> {
        let label = all.canonical(endpoint)?;
        all.name(Some(label))?;
        Some(Self {
            all,
            endpoint,
            label,
        })
    }

    fn namespace(self) -> &'a str {
        self.all.service.id.namespace()
    }

    /// Of the claims in one namespace, the one with the lowest order gives the PTR.
    fn order(self) -> (bool, Rank, bool, &'a str, Label<'a>) {
        let service = self.all.service;
        let name = service.id.name();
        (
            service.id.is_import(),
            self.label.rank(),
            !service.is_headless(),
            name,
            self.label,
        )
    }
}

impl Zone {
    /// The Service with this cluster IP. If files give it to two, the first by name has it.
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

    /// The PTR targets that an address would have if the Services of all others were gone.
    pub fn pointers_among(
        &self,
        config: &ZoneConfig,
        address: IpAddr,
        is_seen: &dyn Fn(&Name) -> bool,
    ) -> Vec<Name> {
        let budget = &Budget::of(MAX_STEPS);
        let name_of = |service: &Service| {
            Endpoints::new(
                self,
                config,
                Members::of(self, service.id.borrow())?,
                budget,
            )
            .name(None)
        };
        let services = budget
            .meter(self.services_at(address))
            .filter(|it| self.serves_service(config, it));
        let services = services.filter_map(|it| Some((it, name_of(it).filter(is_seen)?)));
        let service = services.min_by_key(|(it, _)| (it.id.is_import(), &it.id));
        let mut targets = Vec::new();
        if service.as_ref().is_none_or(|(it, _)| it.id.is_import()) {
            let counts = |service: &Service| name_of(service).is_some_and(|it| is_seen(&it));
            let _ = self.pointers(config, address, budget, counts, |name, _| {
                targets.push(name);
                Ok(())
            });
        }
        if targets.is_empty() {
            targets.extend(service.map(|(_, name)| name));
        }
        targets
    }

    /// Whether it has every Service's slices, and so every PTR.
    pub fn has_all_pointers(&self) -> bool {
        self.coverage == Coverage::All
    }

    /// Whether a Service has this cluster IP. No tenant can claim one that is not its own.
    pub fn has_cluster_ip(&self, address: IpAddr) -> bool {
        self.services_at(address)
            .any(|service| !service.id.is_import())
    }

    fn claims<'a: 'b, 'b>(
        &'a self,
        config: &'a ZoneConfig,
        address: IpAddr,
        budget: &'b Budget,
    ) -> impl Iterator<Item = Claim<'a, 'b>> {
        self.endpoints_at(address, budget)
            .filter_map(move |endpoint| {
                Claim::new(
                    Endpoints::serving(self, config, endpoint, budget)?,
                    endpoint,
                )
            })
    }

    pub(crate) fn has_pointer(
        &self,
        config: &ZoneConfig,
        address: IpAddr,
        budget: &Budget,
    ) -> bool {
        self.claims(config, address, budget).next().is_some()
    }

    /// Hands `push` one PTR target for each namespace, in sorted order, so that no tenant can displace another's.
    #[inline(never)]
    pub(crate) fn pointers<'a>(
        &'a self,
        config: &'a ZoneConfig,
        address: IpAddr,
        budget: &Budget,
        counts: impl Fn(&Service) -> bool,
        mut push: impl FnMut(Name, Origin<'a>) -> Result<(), Full>,
    ) -> Result<(), Full> {
        let mut done = "";
        loop {
            let mut best = [None; BATCH];
            for claim in self.claims(config, address, budget) {
                if claim.namespace() > done && counts(claim.all.service) {
                    enter(&mut best, claim);
                }
            }
            // A pass that was cut short may have missed a winner.
            if budget.is_spent() {
                return Ok(());
            }
            for claim in best {
                let Some(claim) = claim else {
                    return Ok(());
                };
                done = claim.namespace();
                if let Some(name) = claim.all.name(Some(claim.label)) {
                    push(name, Origin::new(claim.all, Some(claim.endpoint)))?;
                }
            }
        }
    }
}

/// Keeps `best` the best claim of each of the first namespaces, in sorted order.
fn enter<'a: 'b, 'b>(best: &mut [Option<Claim<'a, 'b>>], claim: Claim<'a, 'b>) {
    let namespace = claim.namespace();
    let at = best.partition_point(|best_yet| {
        best_yet.is_some_and(|best_yet| best_yet.namespace() < namespace)
    });
    match best.get_mut(at) {
        None => {}
        Some(Some(best_yet)) if best_yet.namespace() == namespace => {
            *best_yet = std::cmp::min_by_key(*best_yet, claim, |claim| claim.order());
        }
        Some(_) => {
            best[at..].rotate_right(1);
            best[at] = Some(claim);
        }
    }
}
