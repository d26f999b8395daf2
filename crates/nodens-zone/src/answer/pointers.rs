//! The PTR targets of an endpoint's address.

use std::net::IpAddr;

use nodens_wire::{Full, Name};

use crate::answer::endpoints::Endpoints;
use crate::answer::records::Origin;
use crate::index::budget::Budget;
use crate::model::label::{Label, Rank};
use crate::model::slice::Endpoint;
use crate::{Zone, ZoneConfig};

/// The namespaces that one pass over an address's claimants settles.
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

    /// Within a namespace, the least wins.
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

    /// One for each namespace, in sorted order, so that no tenant can displace another's.
    #[inline(never)]
    pub(crate) fn pointers<'a>(
        &'a self,
        config: &'a ZoneConfig,
        address: IpAddr,
        budget: &Budget,
        mut push: impl FnMut(Name, Origin<'a>) -> Result<(), Full>,
    ) -> Result<(), Full> {
        let mut done = "";
        loop {
            let mut best = [None; BATCH];
            for claim in self.claims(config, address, budget) {
                if claim.namespace() > done {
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
    let at = best.partition_point(|held| held.is_some_and(|held| held.namespace() < namespace));
    match best.get_mut(at) {
        None => {}
        Some(Some(held)) if held.namespace() == namespace => {
            *held = std::cmp::min_by_key(*held, claim, |claim| claim.order());
        }
        Some(_) => {
            best[at..].rotate_right(1);
            best[at] = Some(claim);
        }
    }
}
