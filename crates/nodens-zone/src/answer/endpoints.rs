//! Which endpoints a Service serves, and which labels they answer to.

use std::borrow::Borrow;
use std::net::IpAddr;
use std::sync::Arc;

use nodens_wire::Name;

use crate::answer::dashed::{self, Dashed};
use crate::index::snapshot::{Group, SliceNumber};
use crate::model::label::Label;
use crate::model::slice::Endpoint;
use crate::{AddressType, PodNames, Service, Slice, Zone, ZoneConfig};

/// Tenants write slices, and one query must stay cheap whatever they hold. Past this many claims
/// to one label or address, a record may be repeated rather than searched for.
const MAX_DUPLICATES: usize = 256;
/// Twice the records that the largest reply holds.
pub(crate) const MAX_VISITED: usize = 8192;

/// A Service with its slices, in one snapshot and under one configuration.
#[derive(Clone, Copy)]
pub(crate) struct Endpoints<'a> {
    pub zone: &'a Zone,
    pub config: &'a ZoneConfig,
    pub service: &'a Service,
    slices: &'a [(SliceNumber, Arc<Slice>)],
}

impl<'a> Endpoints<'a> {
    /// `id` is `namespace/name`.
    #[inline]
    pub(crate) fn of(zone: &'a Zone, config: &'a ZoneConfig, id: &[u8]) -> Option<Self> {
        let Group { service, slices } = &**zone.groups.get(id)?;
        Some(Self {
            zone,
            config,
            service: service.as_ref()?,
            slices,
        })
    }

    /// Those of the Service that serves `endpoint`, if one does.
    pub(crate) fn serving(
        zone: &'a Zone,
        config: &'a ZoneConfig,
        endpoint: Endpoint<'a>,
    ) -> Option<Self> {
        Self::of(zone, config, endpoint.slice.owner.as_ref()?.borrow())
            .filter(|all| all.service.serves(endpoint))
    }

    pub(crate) fn slices(self) -> impl Iterator<Item = &'a Slice> + Clone {
        self.slices.iter().map(|(_, slice)| &**slice)
    }

    fn served_in(self, slice: &Slice) -> usize {
        if self.service.publish_not_ready {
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

    /// The served endpoints of the slices that `wanted` picks, all the way round from a place that
    /// `rotation` chooses. Each is as likely to come first, since many clients take the first.
    pub(crate) fn rotated(
        self,
        rotation: u32,
        wanted: impl Fn(&Slice) -> bool + Copy,
    ) -> impl Iterator<Item = Endpoint<'a>> {
        let slices = self.live_slices().filter(move |slice| wanted(slice));
        let total: usize = slices.clone().map(|slice| self.served_in(slice)).sum();
        let mut skip = rotation as usize % total.max(1);
        let mut first = 0;
        for slice in slices.clone() {
            let Some(left) = skip.checked_sub(self.served_in(slice)) else {
                break;
            };
            skip = left;
            first += 1;
        }
        let endpoints = slices.cycle().skip(first).flat_map(Slice::endpoints);
        endpoints
            .filter(move |&endpoint| self.service.serves(endpoint))
            .skip(skip)
            .take(total.min(MAX_VISITED))
    }

    /// The first served name, in sorted order, of the slices of type FQDN.
    pub(crate) fn first_fqdn(self) -> Option<&'a Name> {
        let slices = self
            .slices()
            .filter(|slice| slice.address_type() == AddressType::Fqdn);
        let served = slices
            .flat_map(Slice::endpoints)
            .filter(|&endpoint| self.service.serves(endpoint));
        let text = |name: &'a Name| name.labels().flat_map(|label| b".".iter().chain(label));
        served
            .filter_map(Endpoint::fqdn)
            .min_by(|a, b| text(a).cmp(text(b)))
    }

    /// The served endpoints with this address.
    pub(crate) fn at(self, address: IpAddr) -> impl Iterator<Item = Endpoint<'a>> + Clone {
        self.zone
            .endpoints_at(address)
            .filter(move |&endpoint| self.has(endpoint))
    }

    /// The highest claim to `text`, if any endpoint has one.
    pub(crate) fn label(self, text: &[u8]) -> Option<Label<'_>> {
        self.named(text).or_else(|| {
            let address =
                dashed::parse(text).filter(|&address| Dashed::new(address).as_bytes() == text)?;
            self.at(address).next().map(|_| Label::Address(address))
        })
    }

    fn named(self, text: &[u8]) -> Option<Label<'_>> {
        [Label::Hostname(text), Label::PodName(text)]
            .into_iter()
            .find(|&label| {
                let mut claimants = self
                    .zone
                    .endpoints_labelled(self.service, label.rank(), text)
                    .take(MAX_DUPLICATES);
                claimants.any(|endpoint| self.claims(endpoint, label))
            })
    }

    fn claims(self, endpoint: Endpoint<'_>, label: Label<'_>) -> bool {
        match label {
            Label::Hostname(text) => endpoint.hostname().map(str::as_bytes) == Some(text),
            Label::PodName(text) => {
                self.service.is_headless()
                    && self.config.pod_names != PodNames::Off
                    && endpoint.pod_label().map(str::as_bytes) == Some(text)
            }
            Label::Address(address) => endpoint.address() == Some(address),
        }
    }

    /// The served endpoints that share `label`.
    pub(crate) fn holders(self, label: Label<'a>) -> impl Iterator<Item = Endpoint<'a>> + Clone {
        let (named, addressed) = match label {
            Label::Hostname(text) | Label::PodName(text) => (
                Some(
                    self.zone
                        .endpoints_labelled(self.service, label.rank(), text),
                ),
                None,
            ),
            Label::Address(address) => (None, Some(self.at(address))),
        };
        let named = named
            .into_iter()
            .flatten()
            .filter(move |&endpoint| self.claims(endpoint, label));
        named.chain(addressed.into_iter().flatten())
    }

    /// Whether `endpoint` is the first to give its address to `label`, or to the Service itself.
    pub(crate) fn is_first_at_its_address(
        self,
        endpoint: Endpoint<'a>,
        label: Option<Label<'_>>,
    ) -> bool {
        let mut duplicates = endpoint
            .address()
            .into_iter()
            .flat_map(|address| self.duplicates(Label::Address(address)));
        duplicates
            .find(|&duplicate| label.is_none_or(|label| self.claims(duplicate, label)))
            .is_none_or(|first| first == endpoint)
    }

    /// The first holders of `label`, at a bounded cost.
    pub(crate) fn duplicates(self, label: Label<'a>) -> impl Iterator<Item = Endpoint<'a>> {
        let (named, addressed) = match label {
            Label::Address(address) => (
                None,
                Some(self.zone.endpoints_at(address).take(MAX_DUPLICATES)),
            ),
            _ => (Some(self.holders(label).take(MAX_DUPLICATES)), None),
        };
        named.into_iter().flatten().chain(
            addressed
                .into_iter()
                .flatten()
                .filter(move |&endpoint| self.has(endpoint)),
        )
    }

    fn has(self, endpoint: Endpoint<'_>) -> bool {
        endpoint.slice.owner.as_ref() == Some(&self.service.id) && self.service.serves(endpoint)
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
            && self.named(pod) == Some(Label::PodName(pod))
        {
            return Some(Label::PodName(pod));
        }
        let address = endpoint.address()?;
        self.named(Dashed::new(address).as_bytes())
            .is_none()
            .then_some(Label::Address(address))
    }

    pub(crate) fn canonical_name(self, endpoint: Endpoint<'a>) -> Option<Name> {
        self.name(Some(self.canonical(endpoint)?))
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
        self.config.domain.child(
            front
                .into_iter()
                .chain([id.name(), id.namespace(), "svc"].map(str::as_bytes)),
        )
    }
}
