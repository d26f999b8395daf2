//! An EndpointSlice, packed: most of a large cluster's memory is here.

use std::hash::BuildHasher as _;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use foldhash::quality::FixedState;
use nodens_wire::Name;

use crate::model::fields::label;
use crate::{BadObject, Id, Port, parse_address};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressType {
    Ipv4,
    Ipv6,
    Fqdn,
}

/// One address of an endpoint, as a source hands it over. Absent fields are empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct EndpointSpec<'a> {
    pub address: &'a str,
    pub hostname: &'a str,
    /// From a `targetRef` of kind Pod.
    pub pod: &'a str,
    pub pod_namespace: &'a str,
    pub ready: bool,
    pub zone: &'a str,
    pub node: &'a str,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Slice {
    pub(crate) id: Id,
    /// The Service that its label names.
    pub(crate) owner: Option<Id>,
    import: Option<Box<Import>>,
    pub(crate) ports: Box<[Port]>,
    addresses: Addresses,
    /// One for each address.
    entries: Box<[Entry]>,
    /// Each zone after its length, and then the hostnames and pod names, end to end.
    text: Box<str>,
    ready: u32,
    /// Until [`Slice::mark_local`].
    nodes: Option<Box<Nodes>>,
}

/// What the labels of the Multi-Cluster Services API say.
#[derive(Debug, PartialEq, Eq)]
struct Import {
    owner: Id,
    /// `None` unless it is a DNS label.
    cluster: Option<Box<str>>,
}

/// A hash of each endpoint's node.
#[derive(Debug, PartialEq, Eq)]
struct Nodes(Vec<u64>);

#[derive(Debug, PartialEq, Eq)]
enum Addresses {
    V4(Box<[Ipv4Addr]>),
    V6(Box<[Ipv6Addr]>),
    Fqdn(Box<[Name]>),
}

/// The hostname starts at `start` in the text. The pod's name follows, up to the next entry's
/// start. It is `namespace/name` where that namespace is not the slice's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Entry {
    start: u32,
    /// Where the zone starts in the text, or 0 for none.
    zone: u16,
    hostname_len: u8,
    flags: u8,
}

const READY: u8 = 1;
/// On the node that this agent serves.
const LOCAL: u8 = 2;

impl Slice {
    pub fn new<'a>(
        namespace: &str,
        name: &str,
        service: Option<&str>,
        address_type: AddressType,
        ports: Vec<Port>,
        endpoints: impl Iterator<Item = EndpointSpec<'a>> + Clone,
    ) -> Result<Self, BadObject> {
        label("namespace", namespace)?;
        let count = endpoints.clone().count();
        let addresses = match address_type {
            AddressType::Ipv4 => {
                Addresses::V4(exactly(
                    count,
                    endpoints.clone(),
                    |text| match parse_address(text) {
                        Some(IpAddr::V4(address)) => Ok(address),
                        _ => Err(BadObject::value(
                            "address",
                            text,
                            "an IPv4 address, as addressType says",
                        )),
                    },
                )?)
            }
            AddressType::Ipv6 => {
                Addresses::V6(exactly(
                    count,
                    endpoints.clone(),
                    |text| match parse_address(text) {
                        Some(IpAddr::V6(address)) => Ok(address),
                        _ => Err(BadObject::value(
                            "address",
                            text,
                            "an IPv6 address, as addressType says",
                        )),
                    },
                )?)
            }
            AddressType::Fqdn => {
                Addresses::Fqdn(exactly(count, endpoints.clone(), |text| Ok(text.parse()?))?)
            }
        };

        let mut text = String::new();
        let mut entries = Vec::with_capacity(count);
        let mut nodes = Vec::with_capacity(count);
        for endpoint in endpoints.clone() {
            nodes.push(node_hash(endpoint.node));
            entries.push(Entry {
                start: 0,
                zone: place_zone(&mut text, endpoint.zone).unwrap_or(0),
                hostname_len: 0,
                flags: if endpoint.ready { READY } else { 0 },
            });
        }
        for (entry, endpoint) in entries.iter_mut().zip(endpoints) {
            if !endpoint.hostname.is_empty() {
                label("hostname", endpoint.hostname)?;
            }
            let too_big = |_| BadObject::value("endpoints", count, "a number that fits one slice");
            entry.start = text.len().try_into().map_err(too_big)?;
            entry.hostname_len = endpoint.hostname.len().try_into().map_err(too_big)?;
            text += endpoint.hostname;
            // The API does not check a targetRef, so one that no pod could have is passed over.
            if is_object_name(endpoint.pod) {
                if is_object_name(endpoint.pod_namespace)
                    && !endpoint.pod_namespace.eq_ignore_ascii_case(namespace)
                {
                    text.extend([endpoint.pod_namespace, "/"]);
                }
                text += endpoint.pod;
            }
        }
        text.make_ascii_lowercase();
        let ready = entries.iter().map(|entry| u32::from(entry.flags & READY));
        Ok(Self {
            id: Id::new(namespace, name),
            owner: service.and_then(|service| owner(namespace, service)),
            import: None,
            ports: ports.into(),
            addresses,
            ready: ready.sum(),
            entries: entries.into(),
            text: text.as_str().into(),
            nodes: Some(Box::new(Nodes(nodes))),
        })
    }

    /// Makes it a slice of the ServiceImport `service` too, with endpoints from `cluster`.
    #[must_use]
    pub fn with_import(self, service: &str, cluster: &str) -> Self {
        let is_label = |part| label("cluster", part).is_ok();
        let cluster = Some(cluster).filter(|id| id.splitn(2, '.').all(is_label));
        let import = owner(self.id.namespace(), service).map(|owner| Import {
            owner: owner.of_import(),
            cluster: cluster.map(|cluster| cluster.to_ascii_lowercase().into()),
        });
        Self {
            import: import.map(Box::new),
            ..self
        }
    }

    pub(crate) fn mark_local(&mut self, node: Option<&str>) {
        let (Some(nodes), Some(own)) = (self.nodes.take(), node.map(node_hash)) else {
            return;
        };
        for (entry, node) in self.entries.iter_mut().zip(nodes.0) {
            if node == own {
                entry.flags |= LOCAL;
            }
        }
    }

    /// The Service and the ServiceImport that it belongs to.
    #[inline]
    pub(crate) fn owners(&self) -> [Option<&Id>; 2] {
        let import = self.import.as_ref().map(|import| &import.owner);
        [self.owner.as_ref(), import]
    }

    pub(crate) fn is_imported(&self) -> bool {
        self.import.is_some()
    }

    /// The cluster that it was imported from.
    pub(crate) fn cluster(&self) -> Option<&str> {
        self.import.as_ref()?.cluster.as_deref()
    }

    /// The zone that it gives the node which this agent serves.
    pub(crate) fn local_zone(&self) -> Option<&str> {
        // A node of another cluster may have the same name.
        let endpoints = self.endpoints().filter(|_| !self.is_imported());
        endpoints
            .filter(|endpoint| endpoint.is_local())
            .find_map(Endpoint::zone)
    }

    pub(crate) fn address_type(&self) -> AddressType {
        match self.addresses {
            Addresses::V4(_) => AddressType::Ipv4,
            Addresses::V6(_) => AddressType::Ipv6,
            Addresses::Fqdn(_) => AddressType::Fqdn,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn ready(&self) -> usize {
        self.ready as usize
    }

    pub(crate) fn endpoints(&self) -> impl Iterator<Item = Endpoint<'_>> + Clone {
        (0..self.len()).map(|index| Endpoint { slice: self, index })
    }
}

/// A label's value may have capitals, and then names no Service.
fn owner(namespace: &str, service: &str) -> Option<Id> {
    let is_name = label("service", service).is_ok() && !service.contains(char::is_uppercase);
    is_name.then(|| Id::new(namespace, service))
}

fn node_hash(node: &str) -> u64 {
    FixedState::default().hash_one(node)
}

/// Where `zone` starts in `zones`, to which it is added if it is new. A zone is a label's value, so
/// those of the API's 1,000 endpoints fit.
fn place_zone(zones: &mut String, zone: &str) -> Option<u16> {
    let len = u8::try_from(zone.len()).ok();
    let len = len.filter(|len| (1..=63).contains(len) && zone.is_ascii())?;
    let mut start = 1;
    while let Some(&stored_len) = zones.as_bytes().get(start - 1) {
        let end = start + usize::from(stored_len);
        if zones[start..end] == *zone {
            return start.try_into().ok();
        }
        start = end + 1;
    }
    let start = start.try_into().ok()?;
    zones.push(len.into());
    zones.push_str(zone);
    Some(start)
}

fn is_object_name(text: &str) -> bool {
    (1..=253).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

/// Collects into one allocation of the right size: growing and shrinking would fragment the heap.
fn exactly<'a, T>(
    count: usize,
    endpoints: impl Iterator<Item = EndpointSpec<'a>>,
    parse: impl Fn(&str) -> Result<T, BadObject>,
) -> Result<Box<[T]>, BadObject> {
    let mut addresses = Vec::with_capacity(count);
    for endpoint in endpoints {
        addresses.push(parse(endpoint.address)?);
    }
    Ok(addresses.into())
}

/// One address in one slice.
#[derive(Clone, Copy)]
pub(crate) struct Endpoint<'a> {
    pub slice: &'a Slice,
    pub index: usize,
}

impl PartialEq for Endpoint<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.slice, other.slice) && self.index == other.index
    }
}

impl<'a> Endpoint<'a> {
    pub(crate) fn address(self) -> Option<IpAddr> {
        match &self.slice.addresses {
            Addresses::V4(addresses) => Some(addresses[self.index].into()),
            Addresses::V6(addresses) => Some(addresses[self.index].into()),
            Addresses::Fqdn(_) => None,
        }
    }

    pub(crate) fn fqdn(self) -> Option<&'a Name> {
        match &self.slice.addresses {
            Addresses::Fqdn(names) => Some(&names[self.index]),
            Addresses::V4(_) | Addresses::V6(_) => None,
        }
    }

    pub(crate) fn is_ready(self) -> bool {
        self.slice.entries[self.index].flags & READY != 0
    }

    pub(crate) fn is_local(self) -> bool {
        self.slice.entries[self.index].flags & LOCAL != 0
    }

    pub(crate) fn zone(self) -> Option<&'a str> {
        let start = usize::from(self.slice.entries[self.index].zone);
        let len = self.slice.text.as_bytes()[start.checked_sub(1)?];
        Some(&self.slice.text[start..][..len.into()])
    }

    pub(crate) fn hostname(self) -> Option<&'a str> {
        let entry = self.slice.entries[self.index];
        (entry.hostname_len > 0)
            .then(|| &self.slice.text[entry.start as usize..][..entry.hostname_len.into()])
    }

    /// The pod's namespace and name.
    pub(crate) fn pod(self) -> Option<(&'a str, &'a str)> {
        let entry = self.slice.entries[self.index];
        let next = self.slice.entries.get(self.index + 1);
        let end = next.map_or(self.slice.text.len(), |next| next.start as usize);
        let text = &self.slice.text[entry.start as usize + usize::from(entry.hostname_len)..end];
        (!text.is_empty()).then(|| {
            text.split_once('/')
                .unwrap_or_else(|| (self.slice.id.namespace(), text))
        })
    }

    /// The pod's name as the kubelet cuts it for the pod's own host name.
    pub(crate) fn pod_label(self) -> Option<&'a str> {
        let (_, name) = self.pod().filter(|(_, name)| !name.contains('.'))?;
        Some(name[..name.len().min(63)].trim_end_matches('-')).filter(|label| !label.is_empty())
    }
}
