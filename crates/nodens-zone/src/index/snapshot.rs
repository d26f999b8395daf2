//! The snapshot: which maps there are, and how one object goes in or out of them.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::fast::RandomState;
use imbl::OrdMap;
use imbl::shared_ptr::DefaultSharedPtr;

use crate::index::budget::Budget;
use crate::index::multimap::MultiMap;
use crate::model::label::Rank;
use crate::model::slice::Endpoint;
use crate::{AddressType, Id, Kind, LabelSet, Service, ServiceKind, Slice};

type Map<V> = imbl::GenericHashMap<Id, V, RandomState, DefaultSharedPtr>;

/// The cluster at one moment. Cloning is cheap, and a change to the clone copies only its own path.
#[derive(Clone, Default)]
pub struct Zone {
    pub(crate) synced: bool,
    pub(crate) coverage: Coverage,
    /// Whether the ServiceImports have been listed.
    pub(crate) has_imports: bool,
    /// What the slices say of the node that this agent serves.
    pub(crate) node_location: Option<Arc<str>>,
    pub(crate) serial: u32,
    /// How often a Namespace has come, gone or changed.
    pub(crate) namespace_changes: u64,
    pub(crate) namespaces: Map<Namespace>,
    pub(crate) groups: Map<Arc<Group>>,
    pub(crate) slices: OrdMap<SliceNumber, Arc<Slice>>,
    /// This map and the next two are keyed by hashes, so a reader must check what it finds.
    cluster_ips: MultiMap<Arc<Service>>,
    /// Every endpoint, served or not.
    addresses: MultiMap<Position>,
    /// The hostnames and pod names of served endpoints, by Service and label.
    labels: MultiMap<Position>,
    /// Keyed at random, since tenants choose the names.
    hasher: RandomState,
    size: Size,
}

/// The Services of which the index has every slice. Other Services may have slices that it lacks.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Coverage {
    #[default]
    All,
    /// With ServiceImports, whose slices come from another controller.
    Headless,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub namespaces: usize,
    pub services: usize,
    pub slices: usize,
    pub endpoints: usize,
    pub imports: usize,
}

impl Size {
    pub fn of(self, kind: Kind) -> usize {
        match kind {
            Kind::Namespace => self.namespaces,
            Kind::Service => self.services,
            Kind::EndpointSlice => self.slices,
            Kind::ServiceImport => self.imports,
        }
    }
}

/// A Service can be seen before its Namespace, and a name with names beneath it must exist.
#[derive(Clone, Default)]
pub(crate) struct Namespace {
    /// `None` until the Namespace itself has been seen.
    pub labels: Option<LabelSet>,
    services: u32,
}

/// A Service or ServiceImport, and the slices that name it. Either can come first.
#[derive(Clone, Default)]
pub(crate) struct Group {
    pub service: Option<Arc<Service>>,
    /// By name, so that their order owes nothing to history or to other Services.
    pub slices: Vec<(SliceNumber, Arc<Slice>)>,
}

impl Group {
    fn put(&mut self, number: SliceNumber, slice: &Arc<Slice>) {
        let key = (&slice.id, number);
        let found =
            (self.slices).binary_search_by_key(&key, |(number, other)| (&other.id, *number));
        match found {
            Ok(at) => self.slices[at].1 = Arc::clone(slice),
            Err(at) => {
                // Most Services have one slice, where a `Vec` would make room for four.
                if self.slices.is_empty() {
                    self.slices.reserve_exact(1);
                }
                self.slices.insert(at, (number, Arc::clone(slice)));
            }
        }
    }
}

/// Stays the same while a slice changes, so that its unchanged endpoints need no new entries.
pub(crate) type SliceNumber = u32;

#[derive(Clone, Copy, PartialEq)]
struct Position {
    slice: SliceNumber,
    index: u32,
}

/// The keys that one endpoint stands under.
#[derive(Clone, Copy, Default)]
struct Keys {
    address: Option<u32>,
    /// Its hostname and its pod's name, under its Service and under its ServiceImport.
    labels: [[Option<u32>; 2]; 2],
}

impl Service {
    pub(crate) fn serves(&self, endpoint: Endpoint<'_>) -> bool {
        (self.publish_not_ready || endpoint.is_ready())
            && !matches!(self.kind, ServiceKind::ExternalName(_))
    }
}

impl Zone {
    /// Whether the first full list has arrived. Until then, no name gets a negative answer.
    pub fn is_synced(&self) -> bool {
        self.synced
    }

    #[inline]
    pub(crate) fn has_slices_of(&self, service: &Service) -> bool {
        match self.coverage {
            Coverage::All => true,
            Coverage::Headless => service.is_headless() || service.id.is_import(),
            Coverage::None => false,
        }
    }

    pub fn has_imports(&self) -> bool {
        self.has_imports
    }

    pub fn size(&self) -> Size {
        Size {
            namespaces: self.namespaces.len(),
            slices: self.slices.len(),
            ..self.size
        }
    }

    /// `None` until the Namespace itself has been seen.
    pub fn namespace_labels(&self, name: &[u8]) -> Option<&LabelSet> {
        self.namespaces.get(name)?.labels.as_ref()
    }

    pub fn namespace_changes(&self) -> u64 {
        self.namespace_changes
    }

    pub fn has_namespace(&self, name: &[u8]) -> bool {
        self.namespaces.contains_key(name)
    }

    pub fn cluster_ips(&self, service: &Id) -> &[IpAddr] {
        self.service(service)
            .map_or(&[], |service| service.cluster_ips())
    }

    /// Whether `service` has a ready endpoint in the family of `address`.
    pub fn has_backend(&self, service: &Id, address: IpAddr) -> bool {
        let family = if address.is_ipv4() {
            AddressType::Ipv4
        } else {
            AddressType::Ipv6
        };
        let mut slices = self
            .groups
            .get(service)
            .into_iter()
            .flat_map(|group| &group.slices);
        slices.any(|(_, slice)| slice.address_type() == family && slice.ready() > 0)
    }

    /// The Services and ServiceImports with this cluster IP.
    pub(crate) fn services_at(&self, address: IpAddr) -> impl Iterator<Item = &Service> + Clone {
        let claimants = self.cluster_ips.get(self.address_key(address));
        claimants
            .filter(move |service| service.cluster_ips().contains(&address))
            .map(Arc::as_ref)
    }

    /// Every endpoint with this address.
    pub(crate) fn endpoints_at<'a>(
        &'a self,
        address: IpAddr,
        budget: &Budget,
    ) -> impl Iterator<Item = Endpoint<'a>> + Clone {
        let endpoints = budget
            .meter(self.addresses.get(self.address_key(address)))
            .filter_map(|&position| self.endpoint(position));
        endpoints.filter(move |endpoint| endpoint.address() == Some(address))
    }

    /// Served endpoints of `service` that may claim `label` at this rank.
    pub(crate) fn endpoints_labelled<'a, 'b>(
        &'a self,
        service: &'a Service,
        rank: Rank,
        label: &[u8],
        budget: &'b Budget,
    ) -> impl Iterator<Item = Endpoint<'a>> + Clone + use<'a, 'b> {
        let endpoints = budget
            .meter(self.labels.get(self.label_key(service, rank, label)))
            .filter_map(|&position| self.endpoint(position));
        endpoints.filter(move |endpoint| endpoint.slice.owners().contains(&Some(&service.id)))
    }

    fn endpoint(&self, position: Position) -> Option<Endpoint<'_>> {
        Some(Endpoint {
            slice: self.slices.get(&position.slice)?,
            index: position.index as usize,
        })
    }

    #[expect(clippy::cast_possible_truncation, reason = "a hash may be cut short")]
    fn address_key(&self, address: IpAddr) -> u32 {
        match address {
            IpAddr::V4(address) => address.into(),
            IpAddr::V6(address) => self.hasher.hash_one(address) as u32,
        }
    }

    #[expect(clippy::cast_possible_truncation, reason = "a hash may be cut short")]
    fn label_key(&self, service: &Service, rank: Rank, label: &[u8]) -> u32 {
        self.hasher.hash_one((&service.id, rank as u8, label)) as u32
    }

    pub(crate) fn service(&self, id: &Id) -> Option<&Arc<Service>> {
        self.groups.get(id)?.service.as_ref()
    }

    pub(crate) fn set_namespace(&mut self, id: &Id, labels: Option<LabelSet>) {
        self.edit_namespace(id, |namespace| namespace.labels = labels);
    }

    pub(crate) fn set_service(&mut self, id: &Id, new: Option<&Arc<Service>>) {
        let old = self.edit_group(id, |group| {
            std::mem::replace(&mut group.service, new.cloned())
        });
        let old = old.as_ref();
        if old.is_some() != new.is_some() {
            let step: i8 = if new.is_some() { 1 } else { -1 };
            let count = if id.is_import() {
                &mut self.size.imports
            } else {
                &mut self.size.services
            };
            *count = count.wrapping_add_signed(step.into());
            self.edit_namespace(&Id::new("", id.namespace()), |namespace| {
                namespace.services = namespace.services.wrapping_add_signed(step.into());
            });
        }
        if let Some(old) = old {
            for &address in old.cluster_ips() {
                self.cluster_ips.remove(self.address_key(address), old);
            }
        }
        if let Some(new) = new {
            for &address in new.cluster_ips() {
                self.cluster_ips
                    .insert(self.address_key(address), Arc::clone(new));
            }
        }
        let serving = |service: &Arc<Service>| {
            (
                std::mem::discriminant(&service.kind),
                service.publish_not_ready,
            )
        };
        if old.map(serving) != new.map(serving) {
            for (number, slice) in &self.groups.get(id).cloned().unwrap_or_default().slices {
                self.reindex_endpoints(
                    *number,
                    Some((slice, [old, None])),
                    Some((slice, [new, None])),
                );
            }
        }
    }

    pub(crate) fn set_slice(&mut self, number: SliceNumber, new: Option<&Arc<Slice>>) {
        let old = match new {
            Some(new) => self.slices.insert(number, Arc::clone(new)),
            None => self.slices.remove(&number),
        };
        let old = old.as_ref();
        let old_owners = old.map(|old| old.owners()).unwrap_or_default();
        let new_owners = new.map(|new| new.owners()).unwrap_or_default();
        for (old_owner, new_owner) in old_owners.into_iter().zip(new_owners) {
            if let Some(owner) = old_owner.filter(|_| old_owner != new_owner) {
                self.edit_group(owner, |group| {
                    group.slices.retain(|(other, _)| *other != number);
                });
            }
            if let (Some(owner), Some(new)) = (new_owner, new) {
                self.edit_group(owner, |group| group.put(number, new));
            }
        }
        self.size.endpoints += new.map_or(0, |new| new.len());
        self.size.endpoints -= old.map_or(0, |old| old.len());
        let service = |owner: Option<&Id>| self.service(owner?).cloned();
        let old_services = old_owners.map(service);
        let new_services = new_owners.map(service);
        self.reindex_endpoints(
            number,
            old.map(|old| (old, old_services.each_ref().map(Option::as_ref))),
            new.map(|new| (new, new_services.each_ref().map(Option::as_ref))),
        );
    }

    /// Touches only the entries that differ between the two states of a slice and its Service.
    fn reindex_endpoints(
        &mut self,
        number: SliceNumber,
        old: Option<Served<'_>>,
        new: Option<Served<'_>>,
    ) {
        let len = |state: Option<Served<'_>>| state.map_or(0, |(slice, _)| slice.len());
        for (offset, index) in (0..len(old).max(len(new))).zip(0..) {
            let position = Position {
                slice: number,
                index,
            };
            let old = self.keys(old, offset);
            let new = self.keys(new, offset);
            reindex_key(&mut self.addresses, position, old.address, new.address);
            let [old, new] = [old, new].map(|keys| keys.labels.into_iter().flatten());
            for (old, new) in old.zip(new) {
                reindex_key(&mut self.labels, position, old, new);
            }
        }
    }

    fn keys(&self, state: Option<Served<'_>>, index: usize) -> Keys {
        let Some((slice, services)) = state.filter(|(slice, _)| index < slice.len()) else {
            return Keys::default();
        };
        let endpoint = Endpoint { slice, index };
        let Some(address) = endpoint.address() else {
            return Keys::default();
        };
        let labels = |service: &Arc<Service>| {
            let pod = endpoint.pod_label().filter(|_| service.is_headless());
            // A hostname takes the label, so the same pod name needs no entry.
            [
                (Rank::Hostname, endpoint.hostname()),
                (Rank::PodName, pod.filter(|_| pod != endpoint.hostname())),
            ]
            .map(|(rank, label)| Some(self.label_key(service, rank, label?.as_bytes())))
        };
        Keys {
            address: Some(self.address_key(address)),
            labels: services.map(|service| {
                let serving = service.filter(|service| service.serves(endpoint));
                serving.map(labels).unwrap_or_default()
            }),
        }
    }

    fn edit_group<T>(&mut self, id: &Id, edit: impl FnOnce(&mut Group) -> T) -> T {
        let group = Arc::make_mut(self.groups.entry(id.clone()).or_default());
        let result = edit(group);
        if group.service.is_none() && group.slices.is_empty() {
            self.groups.remove(id);
        }
        result
    }

    fn edit_namespace(&mut self, id: &Id, edit: impl FnOnce(&mut Namespace)) {
        let namespace = self.namespaces.entry(id.clone()).or_default();
        edit(namespace);
        if namespace.labels.is_none() && namespace.services == 0 {
            self.namespaces.remove(id);
        }
    }
}

/// A slice, with its Service and its ServiceImport.
type Served<'a> = (&'a Arc<Slice>, [Option<&'a Arc<Service>>; 2]);

fn reindex_key(
    map: &mut MultiMap<Position>,
    position: Position,
    old: Option<u32>,
    new: Option<u32>,
) {
    if old != new {
        if let Some(key) = old {
            map.remove(key, &position);
        }
        if let Some(key) = new {
            map.insert(key, position);
        }
    }
}
