//! Where the node's links and routes lead.
//!
//! It asks for one route at a time, since a node that speaks BGP may have a million of them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use nix::libc::{
    self, IFLA_ADDRESS, IFLA_IFNAME, IFLA_INFO_KIND, IFLA_LINKINFO, RTA_DST, RTA_OIF, RTA_SRC,
    RTM_GETLINK, RTM_GETROUTE, RTN_UNICAST,
};
use nix::sys::socket::SockProtocol::NetlinkRoute;

use crate::error::Error;
use crate::observed::{Address, LOOPBACK};
use crate::sys::addresses::IFINFOMSG_LEN;
use crate::sys::netlink::{NLM_F_ACK, NLM_F_DUMP, attribute, find, find_text, octets, request};
use crate::uplinks::{Uplink, can_be_quoted, is_uplink};

/// From linux/rtnetlink.h. The reply is then the entry of the routing table, with its prefix.
const RTM_F_FIB_MATCH: u32 = 0x2000;
/// Addresses for documentation (RFC 5737, RFC 9637), which only a default route covers. Nothing is
/// sent to them.
const FAR_V4: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 255);
const FAR_V6: Ipv6Addr = Ipv6Addr::new(0x3fff, 0xfff, 0, 0, 0, 0, 0, 1);

/// Those that are up, by name.
pub(super) fn uplinks(addresses: &[Address]) -> Result<Vec<Uplink>, Error> {
    let replies = request(NetlinkRoute, RTM_GETLINK, NLM_F_DUMP, &[0; IFINFOMSG_LEN])
        .map_err(Error::system("list the links"))?;
    let parse = |reply: &Vec<u8>| {
        // An `ifinfomsg`: the family and the type, the index, flags, and which of them have changed.
        let (head, attributes) = reply.split_first_chunk::<IFINFOMSG_LEN>()?;
        let index = u32::from_ne_bytes(*head[4..].first_chunk()?);
        let is_up = i32::from_ne_bytes(*head[8..].first_chunk()?) & libc::IFF_UP != 0;
        let name = find_text(attributes, IFLA_IFNAME).filter(|name| can_be_quoted(name))?;
        let kind = find(attributes, IFLA_LINKINFO).and_then(|info| find_text(info, IFLA_INFO_KIND));
        let mut own = addresses.iter().filter(|address| address.link == index);
        let is_found = is_up
            && index != LOOPBACK
            && is_uplink(kind.unwrap_or_default(), || own.any(has_default_route));
        is_found.then(|| Uplink {
            name: name.to_owned(),
            mac: find(attributes, IFLA_ADDRESS).and_then(|mac| mac.try_into().ok()),
        })
    };
    let mut uplinks: Vec<_> = replies.iter().filter_map(parse).collect();
    uplinks.sort();
    Ok(uplinks)
}

/// Whether the link of `address` has one, in the family of that address.
fn has_default_route(address: &Address) -> bool {
    let link = attribute(RTA_OIF, &address.link.to_ne_bytes());
    let prefix_len = match address.ip {
        // The source selects the link's own routing table, if it has one.
        IpAddr::V4(source) => route(FAR_V4.into(), &[link, attribute(RTA_SRC, &source.octets())]),
        // Each pod's link has such an address.
        IpAddr::V6(source) if source.is_unicast_link_local() => None,
        // Given a source, IPv6 would take the link as a mere preference.
        IpAddr::V6(_) => route(FAR_V6.into(), &[link]),
    };
    prefix_len == Some(0)
}

/// Whether a route other than the default one leads there.
pub(super) fn has_own_route(to: IpAddr) -> bool {
    route(to, &[]).is_some_and(|prefix_len| prefix_len > 0)
}

/// The length of the prefix of the route that a packet would leave by. The kernel says that there
/// is none with an error.
#[expect(
    clippy::cast_possible_truncation,
    reason = "address families are small"
)]
fn route(to: IpAddr, selectors: &[Vec<u8>]) -> Option<u8> {
    let (family, bits) = match to {
        IpAddr::V4(_) => (libc::AF_INET as u8, 32),
        IpAddr::V6(_) => (libc::AF_INET6 as u8, 128),
    };
    // An `rtmsg`: the family, the prefix lengths of destination and source, four bytes that a request
    // leaves empty, the type, and flags.
    let body = [
        &[family, bits, bits, 0, 0, 0, 0, 0][..],
        &RTM_F_FIB_MATCH.to_ne_bytes(),
        &attribute(RTA_DST, &octets(to)),
        &selectors.concat(),
    ];
    let replies = request(NetlinkRoute, RTM_GETROUTE, NLM_F_ACK, &body.concat()).ok()?;
    let &[_, prefix_len, .., kind] = replies.first()?.first_chunk::<8>()?;
    (kind == RTN_UNICAST).then_some(prefix_len)
}
