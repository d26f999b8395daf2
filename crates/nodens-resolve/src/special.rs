//! Names that mean the same everywhere, and that no upstream should hear of.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use nodens_wire::Name;

use crate::hosts::Host;
use crate::name_map::NameMap;

const LOCALHOST: &[u8] = b"\x09localhost\0";
const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];
const REVERSE_OF_127_0_0_1: &[u8] = b"\x011\x010\x010\x03127\x07in-addr\x04arpa\0";
const REVERSE_OF_V6_LOOPBACK: &[u8] = b"\x011\x010\x010\x010\x010\x010\x010\x010\
    \x010\x010\x010\x010\x010\x010\x010\x010\x010\x010\x010\x010\x010\x010\x010\x010\
    \x010\x010\x010\x010\x010\x010\x010\x010\x03ip6\x04arpa\0";

const ZONES: [(&[u8], Content); 6] = [
    // RFC 6761, 6.3 and 6.4.
    (LOCALHOST, Content::Loopback),
    (b"\x07invalid\0", Content::NoNames),
    // RFC 7686, 2.
    (b"\x05onion\0", Content::NoNames),
    // RFC 9462, 6.1 and 6.4: an upstream would designate itself, and clients would pass nodens by.
    (b"\x08resolver\x04arpa\0", Content::NoRecords),
    // RFC 6303, 4.2 and 4.3.
    (
        b"\x03127\x07in-addr\x04arpa\0",
        Content::Pointer(REVERSE_OF_127_0_0_1),
    ),
    (
        REVERSE_OF_V6_LOOPBACK,
        Content::Pointer(REVERSE_OF_V6_LOOPBACK),
    ),
];

#[derive(Clone, Copy)]
enum Content {
    /// Every name has the loopback addresses.
    Loopback,
    NoNames,
    /// Every name exists, with nothing.
    NoRecords,
    /// This one name points to `localhost`.
    Pointer(&'static [u8]),
}

/// The special-use zones, less the parts that have a route of their own.
#[derive(Clone, Debug, Default)]
pub struct SpecialNames {
    routed: Arc<NameMap<()>>,
}

/// What a special-use zone has at one name.
pub(crate) struct Special {
    pub zone: &'static [u8],
    /// `None` if the name does not exist.
    pub host: Option<Host<'static>>,
    /// Whether it has the zone's SOA and NS (RFC 6303, 3).
    pub is_apex: bool,
}

impl SpecialNames {
    /// A route above a special-use zone, such as the root's, does not name it.
    pub fn except(zones: impl IntoIterator<Item = Name>) -> Self {
        let mut routed = NameMap::default();
        for zone in zones.into_iter().filter(|zone| zone_of(zone).is_some()) {
            routed.entry(zone.as_bytes(), ());
        }
        Self {
            routed: Arc::new(routed),
        }
    }

    #[inline]
    pub(crate) fn get(&self, name: &Name) -> Option<Special> {
        let (zone, content) = zone_of(name)?;
        if name
            .suffixes()
            .any(|above| self.routed.get(above).is_some())
        {
            return None;
        }
        let empty = Host::Addresses(&[]);
        let wire = name.as_bytes();
        let host = match content {
            Content::Loopback => Some(Host::Addresses(&LOOPBACK)),
            Content::NoNames => None,
            Content::NoRecords => Some(empty),
            Content::Pointer(owner) if owner == wire => Some(Host::Pointer(LOCALHOST)),
            Content::Pointer(owner) => owner.ends_with(wire).then_some(empty),
        };
        Some(Special {
            zone,
            host,
            is_apex: wire == zone && matches!(content, Content::Pointer(_)),
        })
    }
}

#[inline]
fn zone_of(name: &Name) -> Option<(&'static [u8], Content)> {
    // The first test spares almost every name a walk over its labels.
    ZONES.into_iter().find(|&(zone, _)| {
        name.as_bytes().ends_with(zone) && name.suffixes().any(|suffix| suffix == zone)
    })
}
