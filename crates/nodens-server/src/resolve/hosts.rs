//! Static names, and the PTRs of their addresses.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use nodens_wire::{Name, Type};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Hosts {
    addresses: HashMap<Box<[u8]>, Vec<IpAddr>>,
    /// The first name of each address, as the C library has it.
    names: HashMap<IpAddr, Box<[u8]>>,
}

/// What [`Hosts`] has at one name.
#[derive(Clone, Copy)]
pub(crate) enum Host<'a> {
    Addresses(&'a [IpAddr]),
    Pointer(&'a [u8]),
}

impl Hosts {
    pub fn add(&mut self, name: &Name, address: IpAddr) {
        self.addresses
            .entry(name.as_bytes().into())
            .or_insert_with(|| Vec::with_capacity(1))
            .push(address);
        self.names
            .entry(address)
            .or_insert_with(|| name.as_bytes().into());
    }

    /// Call it after the last [`Hosts::add`].
    pub fn drop_repeats(&mut self) {
        for addresses in self
            .addresses
            .values_mut()
            .filter(|addresses| addresses.len() > 1)
        {
            let mut seen = HashSet::new();
            addresses.retain(|&address| seen.insert(address));
        }
    }

    pub fn count(&self) -> usize {
        self.addresses.len()
    }

    #[inline]
    pub(crate) fn get(&self, name: &Name) -> Option<Host<'_>> {
        if self.addresses.is_empty() {
            return None;
        }
        let addresses = self
            .addresses
            .get(name.as_bytes())
            .map(|addresses| Host::Addresses(addresses));
        addresses.or_else(|| Some(Host::Pointer(self.names.get(&name.reversed_address()?)?)))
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
