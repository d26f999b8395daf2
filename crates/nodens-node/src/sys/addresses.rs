//! The listen addresses. They go on `lo`, since some kernels have no dummy links.

use std::io;
use std::net::IpAddr;

use nix::libc::{
    self, IFA_ADDRESS, IFA_CACHEINFO, IFA_F_NODAD, IFA_F_NOPREFIXROUTE, IFA_FLAGS, IFA_LOCAL,
    RTM_DELADDR, RTM_GETADDR, RTM_NEWADDR,
};
use nix::sys::socket::SockProtocol::NetlinkRoute;

use crate::error::Error;
use crate::observed::{ADDRESS_METRIC, Address, LOOPBACK, Link};
use crate::sys::netlink::{
    NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, attribute, find, find_text, ip_address,
    octets, request, text,
};

// From linux/if_addr.h and linux/rtnetlink.h.
const IFA_RT_PRIORITY: u16 = 9;
const IFADDRMSG_LEN: usize = 8;
pub(super) const IFINFOMSG_LEN: usize = 16;

/// An `ifaddrmsg` and the address. With host scope, or for IPv6 no preferred lifetime, the node
/// never picks it as a source address. With site scope, it never does for a route through a gateway.
#[expect(
    clippy::cast_possible_truncation,
    reason = "address families are small"
)]
fn message(address: IpAddr, has_site_scope: bool) -> Vec<u8> {
    // The family, the length of the prefix, flags and the scope.
    let head = match address {
        IpAddr::V4(_) if has_site_scope => [libc::AF_INET as u8, 32, 0, libc::RT_SCOPE_SITE],
        IpAddr::V4(_) => [libc::AF_INET as u8, 32, 0, libc::RT_SCOPE_HOST],
        IpAddr::V6(_) => [libc::AF_INET6 as u8, 128, 0, libc::RT_SCOPE_UNIVERSE],
    };
    [
        &head[..],
        &LOOPBACK.to_ne_bytes(),
        &attribute(IFA_LOCAL, &octets(address)),
        // Without it, a deletion would also match the same address with another prefix.
        &attribute(IFA_ADDRESS, &octets(address)),
    ]
    .concat()
}

pub(crate) fn list() -> Result<Vec<Address>, Error> {
    let replies = request(NetlinkRoute, RTM_GETADDR, NLM_F_DUMP, &[0; IFADDRMSG_LEN])
        .map_err(Error::system("list the addresses"))?;
    let parse = |reply: &Vec<u8>| {
        let (&[_, prefix_len, _, scope, link @ ..], attributes) =
            reply.split_first_chunk::<IFADDRMSG_LEN>()?;
        let octets = find(attributes, IFA_LOCAL).or_else(|| find(attributes, IFA_ADDRESS))?;
        let metric = find(attributes, IFA_RT_PRIORITY).and_then(<[u8]>::first_chunk);
        Some(Address {
            link: u32::from_ne_bytes(link),
            ip: ip_address(octets)?,
            is_single: usize::from(prefix_len) == 8 * octets.len(),
            has_host_scope: scope == libc::RT_SCOPE_HOST,
            metric: metric.copied().map(u32::from_ne_bytes),
        })
    };
    Ok(replies.iter().filter_map(parse).collect())
}

pub(crate) fn add(address: IpAddr, has_site_scope: bool) -> Result<(), Error> {
    let mut body = message(address, has_site_scope);
    body.extend(attribute(IFA_RT_PRIORITY, &ADDRESS_METRIC.to_ne_bytes()));
    if address.is_ipv6() {
        body.extend(attribute(
            IFA_FLAGS,
            &(IFA_F_NODAD | IFA_F_NOPREFIXROUTE).to_ne_bytes(),
        ));
        // An `ifa_cacheinfo`: never preferred, valid for ever, and two times that the kernel sets.
        body.extend(attribute(
            IFA_CACHEINFO,
            [0, u32::MAX, 0, 0].map(u32::to_ne_bytes).as_flattened(),
        ));
    }
    match request(
        NetlinkRoute,
        RTM_NEWADDR,
        NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL,
        &body,
    ) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
            Err(Error::system(format!("add {address} to lo"))(error))
        }
        _ => Ok(()),
    }
}

pub(crate) fn remove(address: IpAddr) -> Result<(), Error> {
    match request(
        NetlinkRoute,
        RTM_DELADDR,
        NLM_F_ACK,
        &message(address, false),
    ) {
        Err(error) if error.kind() != io::ErrorKind::AddrNotAvailable => {
            Err(Error::system(format!("remove {address} from lo"))(error))
        }
        _ => Ok(()),
    }
}

pub(crate) fn link(name: &str) -> Result<Option<Link>, Error> {
    let body = [vec![0; IFINFOMSG_LEN], text(libc::IFLA_IFNAME, name)].concat();
    let replies = match request(NetlinkRoute, libc::RTM_GETLINK, NLM_F_ACK, &body) {
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => return Ok(None),
        replies => replies.map_err(Error::system(format!("look for the link {name}")))?,
    };
    Ok(replies.first().and_then(|reply| {
        let info = find(reply.get(IFINFOMSG_LEN..)?, libc::IFLA_LINKINFO)?;
        Some(Link {
            index: u32::from_ne_bytes(*reply.get(4..)?.first_chunk()?),
            kind: find_text(info, libc::IFLA_INFO_KIND)?.to_owned(),
        })
    }))
}

pub(crate) fn remove_link(index: u32) -> Result<(), Error> {
    // An `ifinfomsg`: the family and the type, the index, flags, and which of them to change.
    let body = [0, index, 0, 0].map(u32::to_ne_bytes);
    request(
        NetlinkRoute,
        libc::RTM_DELLINK,
        NLM_F_ACK,
        body.as_flattened(),
    )
    .map(drop)
    .map_err(Error::system("remove a link"))
}

#[cfg(test)]
mod tests {
    use nix::sched::{CloneFlags, unshare};

    use super::*;
    use crate::sys::command;

    /// With a bridge, since not every kernel has dummy links.
    #[test]
    #[ignore = "needs root; scripts/test runs it"]
    fn a_link_of_the_node_is_found_with_its_kind_and_removed() {
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        command::run("ip", &["link", "add", "nodelocaldns", "type", "bridge"], "").unwrap();
        let found = link("nodelocaldns").unwrap().unwrap();
        assert_eq!(found.kind, "bridge");
        remove_link(found.index).unwrap();
        assert_eq!(link("nodelocaldns").unwrap(), None);
    }
}
