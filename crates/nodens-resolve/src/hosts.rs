//! Static names, and the PTRs of their addresses.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::ops::Range;

use nodens_wire::{Name, Type};

use crate::name_map::{NameMap, StoredName};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Hosts {
    entries: NameMap<Entry>,
    addresses: Vec<IpAddr>,
    /// The first name of each address, as the C library has it.
    pointers: HashMap<IpAddr, StoredName>,
    has_wildcards: bool,
}

/// The first label of an entry for every name beneath the rest.
const WILDCARD: &[u8] = b"\x01*";

/// Where a name's addresses are. There is room for them up to the next power of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Entry {
    first: u32,
    count: u32,
}

impl Entry {
    fn addresses(self) -> Range<usize> {
        self.first as usize..(self.first + self.count) as usize
    }
}

fn offset(length: usize) -> u32 {
    u32::try_from(length).expect("hosts files are far below 4 GiB")
}

/// What [`Hosts`] has at one name.
#[derive(Clone, Copy)]
pub(crate) enum Host<'a> {
    Addresses(&'a [IpAddr]),
    Pointer(&'a [u8]),
}

impl Hosts {
    /// A `name` that starts with `*.` stands for every name beneath, and is no PTR's target.
    pub fn add(&mut self, name: &Name, address: IpAddr) {
        let name = name.as_bytes();
        let (stored, entry) = self.entries.entry(name, Entry::default());
        if entry.count == 0 || entry.count.is_power_of_two() {
            let end = self.addresses.len();
            self.addresses.extend_from_within(entry.addresses());
            self.addresses
                .resize(end + (entry.count as usize * 2).max(1), address);
            entry.first = offset(end);
        }
        self.addresses[entry.addresses().end] = address;
        entry.count += 1;
        if name.starts_with(WILDCARD) {
            self.has_wildcards = true;
        } else {
            self.pointers.entry(address).or_insert(stored);
        }
    }

    /// Call it after the last [`Hosts::add`].
    pub fn drop_repeats(&mut self) {
        for entry in self.entries.values_mut().filter(|entry| entry.count > 1) {
            let addresses = &mut self.addresses[entry.addresses()];
            let mut seen = HashSet::new();
            let mut kept = addresses.to_vec();
            kept.retain(|&address| seen.insert(address));
            addresses[..kept.len()].copy_from_slice(&kept);
            entry.count = offset(kept.len());
        }
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(crate) fn get(&self, name: &Name) -> Option<Host<'_>> {
        if self.entries.is_empty() {
            return None;
        }
        let pointer = || {
            let stored = self.pointers.get(&name.reversed_address()?)?;
            Some(Host::Pointer(self.entries.name(*stored)))
        };
        (self.addresses_of(name.as_bytes()))
            .or_else(pointer)
            .or_else(|| self.wildcard_over(name))
    }

    #[inline]
    fn addresses_of(&self, name: &[u8]) -> Option<Host<'_>> {
        let entry = self.entries.get(name)?;
        Some(Host::Addresses(&self.addresses[entry.addresses()]))
    }

    /// The one with the longest suffix.
    fn wildcard_over(&self, name: &Name) -> Option<Host<'_>> {
        if !self.has_wildcards {
            return None;
        }
        // A label takes at least as much room as the wildcard that is written over its end.
        let len = name.as_bytes().len();
        let mut buffer = [0; 255];
        buffer[..len].copy_from_slice(name.as_bytes());
        name.suffixes().skip(1).find_map(|suffix| {
            let wildcard = &mut buffer[len - suffix.len() - WILDCARD.len()..len];
            wildcard[..WILDCARD.len()].copy_from_slice(WILDCARD);
            self.addresses_of(wildcard)
        })
    }
}

impl Host<'_> {
    /// Whether it has the last word on `qtype`. HTTPS and SVCB would lead a client to other addresses.
    pub(crate) fn decides(self, qtype: Type) -> bool {
        match self {
            Self::Addresses(_) => matches!(
                qtype,
                Type::A | Type::AAAA | Type::HTTPS | Type::SVCB | Type::ANY
            ),
            Self::Pointer(_) => matches!(qtype, Type::PTR | Type::ANY),
        }
    }

    /// Hands `push` the type and data of each record of `qtype`, and returns whether there was any.
    pub(crate) fn records(self, qtype: Type, mut push: impl FnMut(Type, &[u8])) -> bool {
        let mut found = false;
        let mut offer = |rtype, rdata: &[u8]| {
            if qtype == rtype || qtype == Type::ANY {
                found = true;
                push(rtype, rdata);
            }
        };
        match self {
            Self::Pointer(name) => offer(Type::PTR, name),
            Self::Addresses(addresses) => {
                for address in addresses {
                    match address {
                        IpAddr::V4(address) => offer(Type::A, &address.octets()),
                        IpAddr::V6(address) => offer(Type::AAAA, &address.octets()),
                    }
                }
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_added_in_any_order_keep_their_own_addresses_in_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut hosts = Hosts::default();
        let mut expected: HashMap<Name, Vec<IpAddr>> = HashMap::new();
        let mut first_names = HashMap::new();
        for _ in 0..2000 {
            let name: Name = format!("h{}.example", random.u8(..200)).parse().unwrap();
            let address = IpAddr::from([10, 0, 0, random.u8(..30)]);
            hosts.add(&name, address);
            first_names.entry(address).or_insert_with(|| name.clone());
            let addresses = expected.entry(name).or_default();
            addresses.extend((!addresses.contains(&address)).then_some(address));
        }
        hosts.drop_repeats();
        for (name, addresses) in &expected {
            assert!(matches!(hosts.get(name), Some(Host::Addresses(found)) if found == addresses));
        }
        for (address, name) in first_names {
            let found = hosts.get(&Name::reverse(address));
            assert!(matches!(found, Some(Host::Pointer(found)) if found == name.as_bytes()));
        }
    }
}
