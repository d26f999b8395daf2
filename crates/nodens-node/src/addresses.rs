//! The listen addresses. They go on `lo`, since some kernels have no dummy links.

use std::io;
use std::net::IpAddr;

use nix::libc::{
    self, IFA_CACHEINFO, IFA_F_NODAD, IFA_F_NOPREFIXROUTE, IFA_FLAGS, IFA_LOCAL, RTM_DELADDR,
    RTM_GETADDR, RTM_NEWADDR,
};
use nix::sys::socket::SockProtocol::NetlinkRoute;

use crate::Error;
use crate::sys::netlink::{
    NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, attribute, find, request,
};

/// The index of `lo`, in every network namespace.
pub(crate) const LOOPBACK: u32 = 1;
// From linux/if_addr.h.
const IFA_RT_PRIORITY: u16 = 9;
const IFADDRMSG_LEN: usize = 8;
/// Where an `ifaddrmsg` has the index of the link, its last field.
const IFA_INDEX_OFFSET: usize = 4;
/// The metric that marks an address as ours, for teardown. IPv6 addresses have no labels.
const MARK: u32 = 0x6e64;

pub(crate) fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// An `ifaddrmsg` and the address. With host scope, or for IPv6 no preferred lifetime, the node
/// never picks it as a source address.
#[expect(
    clippy::cast_possible_truncation,
    reason = "address families are small"
)]
fn message(address: IpAddr) -> Vec<u8> {
    // The family, the length of the prefix, flags and the scope.
    let head = match address {
        IpAddr::V4(_) => [libc::AF_INET as u8, 32, 0, libc::RT_SCOPE_HOST],
        IpAddr::V6(_) => [libc::AF_INET6 as u8, 128, 0, libc::RT_SCOPE_UNIVERSE],
    };
    [
        &head[..],
        &LOOPBACK.to_ne_bytes(),
        &attribute(IFA_LOCAL, &octets(address)),
    ]
    .concat()
}

/// The addresses on `lo`, and whether each is ours.
pub(crate) fn list() -> Result<Vec<(IpAddr, bool)>, Error> {
    list_on(LOOPBACK)
}

pub(crate) fn list_on(link: u32) -> Result<Vec<(IpAddr, bool)>, Error> {
    let replies = request(NetlinkRoute, RTM_GETADDR, NLM_F_DUMP, &[0; IFADDRMSG_LEN])
        .map_err(Error::system("list the addresses"))?;
    let parse = |reply: &Vec<u8>| {
        let attributes = reply
            .get(IFA_INDEX_OFFSET..)?
            .strip_prefix(&link.to_ne_bytes())?;
        let bytes = find(attributes, libc::IFA_ADDRESS)?;
        let address = <[u8; 4]>::try_from(bytes)
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
        Some((
            address.ok()?,
            find(attributes, IFA_RT_PRIORITY) == Some(&MARK.to_ne_bytes()),
        ))
    };
    Ok(replies.iter().filter_map(parse).collect())
}

pub(crate) fn add(address: IpAddr) -> Result<(), Error> {
    let mut body = message(address);
    body.extend(attribute(IFA_RT_PRIORITY, &MARK.to_ne_bytes()));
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
    match request(NetlinkRoute, RTM_DELADDR, NLM_F_ACK, &message(address)) {
        Err(error) if error.kind() != io::ErrorKind::AddrNotAvailable => {
            Err(Error::system(format!("remove {address} from lo"))(error))
        }
        _ => Ok(()),
    }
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
