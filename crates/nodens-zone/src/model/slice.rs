//! An EndpointSlice, packed: most of a large cluster's memory is here.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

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
}

#[derive(Debug, PartialEq, Eq)]
pub struct Slice {
    pub(crate) id: Id,
    /// The Service that its label names.
    pub(crate) owner: Option<Id>,
    pub(crate) ports: Box<[Port]>,
    addresses: Addresses,
    /// One for each address.
    entries: Box<[Entry]>,
    /// The hostnames and pod names, end to end.
    text: Box<str>,
    ready: u32,
}

#[derive(Debug, PartialEq, Eq)]
enum Addresses {
    V4(Box<[Ipv4Addr]>),
    V6(Box<[Ipv6Addr]>),
    Fqdn(Box<[Name]>),
}

/// The hostname starts at `start` in the text, and the pod's name follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Entry {
    start: u32,
    /// The pod is `namespace/name` where that namespace is not the slice's.
    pod_len: u16,
    hostname_len: u8,
    ready: bool,
}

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

        let mut entries = Vec::with_capacity(count);
        let mut text = String::new();
        for endpoint in endpoints {
            if !endpoint.hostname.is_empty() {
                label("hostname", endpoint.hostname)?;
            }
            let start = text.len();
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
            let too_big = |_| BadObject::value("endpoints", count, "a number that fits one slice");
            entries.push(Entry {
                start: start.try_into().map_err(too_big)?,
                pod_len: (text.len() - start - endpoint.hostname.len())
                    .try_into()
                    .map_err(too_big)?,
                hostname_len: endpoint.hostname.len().try_into().map_err(too_big)?,
                ready: endpoint.ready,
            });
        }
        text.make_ascii_lowercase();
        Ok(Self {
            id: Id::new(namespace, name),
            // A label's value may have capitals, and then names no Service.
            owner: (service
                .filter(|service| !service.is_empty() && !service.contains(char::is_uppercase)))
            .map(|service| Id::new(namespace, service)),
            ports: ports.into(),
            addresses,
            ready: entries.iter().map(|entry| u32::from(entry.ready)).sum(),
            entries: entries.into(),
            text: text.as_str().into(),
        })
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
        self.slice.entries[self.index].ready
    }

    pub(crate) fn hostname(self) -> Option<&'a str> {
        let entry = self.slice.entries[self.index];
        (entry.hostname_len > 0)
            .then(|| &self.slice.text[entry.start as usize..][..entry.hostname_len.into()])
    }

    /// The pod's namespace and name.
    pub(crate) fn pod(self) -> Option<(&'a str, &'a str)> {
        let entry = self.slice.entries[self.index];
        let text = &self.slice.text[entry.start as usize + usize::from(entry.hostname_len)..]
            [..entry.pod_len.into()];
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
