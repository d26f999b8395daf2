//! Which endpoints a Service serves, and which labels they answer to.

use std::borrow::Borrow;

use nodens_wire::Name;

use crate::answer::dashed::{self, Dashed};
use crate::answer::members::Members;
use crate::answer::scope::Scope;
use crate::index::budget::Budget;
use crate::model::label::{Label, Rank};
use crate::model::slice::Endpoint;
use crate::{AddressType, PodNames, Service, Slice, TrafficDistribution, Zone, ZoneConfig};

/// The most holders of a label that are taken from the index and sorted.
const FEW_HOLDERS: usize = 16;
/// The most entries of the index that are searched for them. Other tenants can add to an address's.
const FEW_ENTRIES: usize = 256;

/// A Service's endpoints as one query sees them. Every walk over them draws on its budget.
#[derive(Clone, Copy)]
pub(crate) struct Endpoints<'a, 'b> {
    pub zone: &'a Zone,
    pub config: &'a ZoneConfig,
    pub service: &'a Service,
    pub members: Members<'a>,
    pub budget: &'b Budget,
}

impl<'a: 'b, 'b> Endpoints<'a, 'b> {
    #[inline]
    pub(crate) fn new(
        zone: &'a Zone,
        config: &'a ZoneConfig,
        members: Members<'a>,
        budget: &'b Budget,
    ) -> Self {
        Self {
            zone,
            config,
            service: members.service,
            members,
            budget,
        }
    }

    /// The endpoints of the Service that serves `endpoint`, or else of the ServiceImport, if one does.
    pub(crate) fn serving(
        zone: &'a Zone,
        config: &'a ZoneConfig,
        endpoint: Endpoint<'a>,
        budget: &'b Budget,
    ) -> Option<Self> {
        let owners = endpoint.slice.owners().into_iter().flatten();
        owners
            .filter_map(|owner| Members::of(zone, owner.borrow()))
            .filter(|members| members.service.is_headless() || !members.service.id.is_import())
            .filter(|members| zone.has_slices_of(members.service))
            .filter(|members| zone.serves_service(config, members.service))
            .find(|members| members.service.serves(endpoint))
            .and_then(|members| Self::new(zone, config, members, budget).around(endpoint))
    }

    #[inline]
    pub(crate) fn within(self, scope: Scope<'a>) -> Self {
        Self {
            members: self.members.within(scope),
            ..self
        }
    }

    /// Resolves [`Scope::Nearest`] for the slices that `wanted` picks. A zone that lacks one family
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

    /// The endpoints that compete with `endpoint` for a label: all of a Service's, or those of an
    /// import that are in the same cluster. An import from no known cluster has no labels.
    #[inline]
    pub(crate) fn around(self, endpoint: Endpoint<'a>) -> Option<Self> {
        let scope = if self.service.id.is_import() {
            Scope::Cluster(endpoint.slice.cluster()?.as_bytes())
        } else {
            Scope::All
        };
        Some(self.within(scope))
    }

    #[inline]
    pub(crate) fn serves(self, endpoint: Endpoint<'_>) -> bool {
        self.service.serves(endpoint) && self.members.scope.admits(endpoint)
    }

    pub(crate) fn slices(self) -> impl Iterator<Item = &'a Slice> + Clone {
        let slices = self.members.slices.iter().map(|(_, slice)| &**slice);
        self.budget.meter(slices)
    }

    /// Every endpoint, whether it is served or not.
    pub(crate) fn every(self) -> impl Iterator<Item = Endpoint<'a>> + Clone {
        self.slices()
            .flat_map(move |slice| self.budget.meter(slice.endpoints()))
    }

    fn served_in(self, slice: &Slice) -> usize {
        if !self.members.scope.is_whole() {
            let endpoints = self.budget.meter(slice.endpoints());
            endpoints.filter(|&endpoint| self.serves(endpoint)).count()
        } else if self.service.publish_not_ready {
            slice.len()
        } else {
            slice.ready()
        }
    }

    /// The slices in which some address is served.
    pub(crate) fn live_slices(self) -> impl Iterator<Item = &'a Slice> + Clone {
        self.slices().filter(move |slice| {
            slice.address_type() != AddressType::Fqdn && self.served_in(slice) > 0
        })
    }

    /// How many served endpoints the slices that `wanted` picks have, and those endpoints, all the
    /// way round from a place that `rotation` chooses. Each is as likely to come first, since many
    /// clients take the first.
    pub(crate) fn rotated(
        self,
        rotation: u32,
        wanted: impl Fn(&'a Slice) -> bool + Copy,
    ) -> (usize, impl Iterator<Item = Endpoint<'a>>) {
        let chosen = self.nearest(wanted);
        let slices = chosen
            .slices()
            .filter(move |slice| slice.address_type() != AddressType::Fqdn && wanted(slice));
        let total: usize = slices.clone().map(|slice| chosen.served_in(slice)).sum();
        let mut skip = rotation as usize % total.max(1);
        let endpoints = slices.clone().chain(slices).flat_map(move |slice| {
            let served = chosen.served_in(slice);
            let here = skip.min(served);
            skip -= here;
            // Only among endpoints that are not all served must the place be searched for.
            let (start, search) = if here == served {
                (slice.len(), 0)
            } else if served == slice.len() {
                (here, 0)
            } else {
                (0, here)
            };
            self.budget
                .meter(start..slice.len())
                .map(move |index| Endpoint { slice, index })
                .filter(move |&endpoint| chosen.serves(endpoint))
                .skip(search)
        });
        (total, endpoints.take(total))
    }

    /// What `text` is to the endpoints that answer to it: a hostname, else a pod's name, else an
    /// address with dashes.
    pub(crate) fn label(self, text: &[u8]) -> Option<Label<'_>> {
        self.name_label(text).or_else(|| {
            let address =
                dashed::parse(text).filter(|&address| Dashed::new(address).as_bytes() == text)?;
            let label = Label::Address(address);
            self.holders(label).next().map(|_| label)
        })
    }

    /// `text` as a hostname or a pod's name, if a served endpoint has it.
    fn name_label(self, text: &[u8]) -> Option<Label<'_>> {
        [Label::Hostname(text), Label::PodName(text)]
            .into_iter()
            .filter(|label| label.rank() == Rank::Hostname || self.has_pod_names())
            .find(|&label| {
                self.zone
                    .endpoints_labelled(self.service, label.rank(), text, self.budget)
                    .any(|endpoint| self.serves(endpoint) && self.claims(endpoint, label))
            })
    }

    fn has_pod_names(self) -> bool {
        self.service.is_headless() && self.config.pod_names != PodNames::Off
    }

    pub(crate) fn claims(self, endpoint: Endpoint<'_>, label: Label<'_>) -> bool {
        match label {
            Label::Hostname(text) => endpoint.hostname().map(str::as_bytes) == Some(text),
            Label::PodName(text) => {
                self.has_pod_names() && endpoint.pod_label().map(str::as_bytes) == Some(text)
            }
            Label::Address(address) => endpoint.address() == Some(address),
        }
    }

    /// The served endpoints that share `label`, in the order of their slices.
    pub(crate) fn holders(self, label: Label<'a>) -> impl Iterator<Item = Endpoint<'a>> + Clone {
        let few = self.few_holders(label);
        let many = few.is_none().then(|| {
            self.every().filter(move |&endpoint| {
                self.serves(endpoint)
                    && endpoint.address().is_some()
                    && self.claims(endpoint, label)
            })
        });
        let few = few.unwrap_or_default().into_iter();
        few.map_while(|holder| holder)
            .chain(many.into_iter().flatten())
    }

    /// The same endpoints, found through the index. `None` if the index has so many entries for
    /// `label` that searching the Service's own slices is quicker.
    fn few_holders(self, label: Label<'a>) -> Option<[Option<Endpoint<'a>>; FEW_HOLDERS]> {
        let Self { zone, budget, .. } = self;
        let floor = budget.left().saturating_sub(FEW_ENTRIES);
        let mut few = [None; FEW_HOLDERS];
        let mut len = 0;
        let mut keep = |endpoint| {
            if self.has(endpoint) && self.claims(endpoint, label) {
                *few.get_mut(len)? = Some(endpoint);
                len += 1;
            }
            (budget.left() >= floor).then_some(())
        };
        match label {
            Label::Address(address) => zone.endpoints_at(address, budget).try_for_each(&mut keep),
            Label::Hostname(text) | Label::PodName(text) => zone
                .endpoints_labelled(self.service, label.rank(), text, budget)
                .try_for_each(&mut keep),
        }?;
        few[..len].sort_unstable_by_key(|holder| {
            holder.map(|endpoint| (&endpoint.slice.id, endpoint.index))
        });
        (!budget.is_spent()).then_some(few)
    }

    fn has(self, endpoint: Endpoint<'_>) -> bool {
        endpoint.slice.owners().contains(&Some(&self.service.id)) && self.serves(endpoint)
    }

    /// The label that stands for a served endpoint in SRV targets and PTRs. It has none if others
    /// have taken them all.
    pub(crate) fn canonical(self, endpoint: Endpoint<'a>) -> Option<Label<'a>> {
        if let Some(hostname) = endpoint.hostname() {
            return Some(Label::Hostname(hostname.as_bytes()));
        }
        if self.config.pod_names == PodNames::Canonical
            && self.service.is_headless()
            && let Some(pod) = endpoint.pod_label().map(str::as_bytes)
            && self.name_label(pod) == Some(Label::PodName(pod))
        {
            return Some(Label::PodName(pod));
        }
        let address = endpoint.address()?;
        let is_free = self.name_label(Dashed::new(address).as_bytes()).is_none();
        (is_free && !self.budget.is_spent()).then_some(Label::Address(address))
    }

    pub(crate) fn canonical_name(self, endpoint: Endpoint<'a>) -> Option<Name> {
        let peers = self.around(endpoint)?;
        peers.name(Some(peers.canonical(endpoint)?))
    }

    /// The full name of `label`, or of the Service itself, unless it would be too long.
    pub(crate) fn name(self, label: Option<Label<'_>>) -> Option<Name> {
        let dashed;
        let front = match label {
            None => None,
            Some(Label::Hostname(text) | Label::PodName(text)) => Some(text),
            Some(Label::Address(address)) => {
                dashed = Dashed::new(address);
                Some(dashed.as_bytes())
            }
        };
        let id = &self.service.id;
        let cluster = match self.members.scope {
            Scope::Cluster(cluster) if label.is_some() => Some(cluster),
            _ => None,
        };
        let domain = if id.is_import() {
            self.config.clusterset_domain.as_ref()?
        } else {
            &self.config.domain
        };
        domain.child(
            front
                .into_iter()
                .chain(
                    cluster
                        .into_iter()
                        .flat_map(|id| id.split(|&byte| byte == b'.')),
                )
                .chain([id.name(), id.namespace(), "svc"].map(str::as_bytes)),
        )
    }
}

/// How many `items` there are, and all of them, from a place that `rotation` chooses.
pub(super) fn rotate<T>(
    items: impl Iterator<Item = T> + Clone,
    rotation: u32,
) -> (usize, impl Iterator<Item = T>) {
    let count = items.clone().count();
    let start = rotation as usize % count.max(1);
    (count, items.clone().skip(start).chain(items.take(start)))
}
