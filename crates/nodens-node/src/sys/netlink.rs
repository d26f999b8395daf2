//! One netlink request and its replies.

use std::fs::File;
use std::io::{self, Read as _, Write as _};
use std::net::IpAddr;

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};

// From linux/netlink.h, at the width that they have in a message.
const NLM_F_REQUEST: u16 = 0x1;
pub(crate) const NLM_F_ACK: u16 = 0x4;
const NLM_F_DUMP_INTR: u16 = 0x10;
pub(crate) const NLM_F_DUMP: u16 = 0x300;
pub(crate) const NLM_F_EXCL: u16 = 0x200;
pub(crate) const NLM_F_CREATE: u16 = 0x400;
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const NLMSG_HDRLEN: usize = 16;
const NLMSG_ALIGNTO: usize = 4;
const NLA_HDRLEN: usize = 4;
const NLA_ALIGNTO: usize = 4;
const NLA_F_NESTED: u16 = 0x8000;
const NLA_TYPE_MASK: u16 = 0x3fff;

/// The kernel puts no more than this in one read of a dump.
const READ_SIZE: usize = 32 << 10;
const DUMP_ATTEMPTS: usize = 10;

/// The body of each reply. `flags` must have [`NLM_F_ACK`] or [`NLM_F_DUMP`], so that the replies
/// have an end.
pub(crate) fn request(
    protocol: SockProtocol,
    kind: u16,
    flags: u16,
    body: &[u8],
) -> io::Result<Vec<Vec<u8>>> {
    exchange(&mut open(protocol)?, &message(kind, flags, body)?)
}

pub(crate) fn open(protocol: SockProtocol) -> io::Result<File> {
    Ok(File::from(socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        protocol,
    )?))
}

pub(crate) fn message(kind: u16, flags: u16, body: &[u8]) -> io::Result<Vec<u8>> {
    let len = u32::try_from(NLMSG_HDRLEN + body.len()).map_err(io::Error::other)?;
    Ok([
        &len.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &(NLM_F_REQUEST | flags).to_ne_bytes(),
        // The sequence number and the port, which a socket for one request does not need.
        &[0; 8],
        body,
    ]
    .concat())
}

pub(crate) fn exchange(socket: &mut File, messages: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    // A dump that a change interrupts may miss entries, which would look like damage.
    for _ in 0..DUMP_ATTEMPTS {
        socket.write_all(messages)?;
        if let Some(replies) = read_replies(socket)? {
            return Ok(replies);
        }
    }
    Err(io::Error::other("it keeps changing while it is read"))
}

fn read_replies(socket: &mut File) -> io::Result<Option<Vec<Vec<u8>>>> {
    let mut buffer = vec![0; READ_SIZE];
    let mut replies = Vec::new();
    let mut whole = true;
    loop {
        let len = socket.read(&mut buffer)?;
        let mut rest = &buffer[..len];
        while let Some(&[l0, l1, l2, l3, k0, k1, f0, f1]) = rest.first_chunk() {
            let len = u32::from_ne_bytes([l0, l1, l2, l3]) as usize;
            let body = rest
                .get(NLMSG_HDRLEN..len)
                .ok_or(io::ErrorKind::InvalidData)?;
            whole &= u16::from_ne_bytes([f0, f1]) & NLM_F_DUMP_INTR == 0;
            if matches!(u16::from_ne_bytes([k0, k1]), NLMSG_ERROR | NLMSG_DONE) {
                return match body
                    .first_chunk()
                    .map_or(0, |&code| i32::from_ne_bytes(code))
                {
                    0.. => Ok(whole.then_some(replies)),
                    code => Err(io::Error::from_raw_os_error(-code)),
                };
            }
            replies.push(body.to_vec());
            rest = rest
                .get(len.next_multiple_of(NLMSG_ALIGNTO)..)
                .unwrap_or_default();
        }
    }
}

pub(crate) fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let len = u16::try_from(NLA_HDRLEN + value.len()).expect("attributes are short");
    let mut bytes = [&len.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(NLA_ALIGNTO), 0);
    bytes
}

/// The kind and the value of each.
pub(crate) fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let &[l0, l1, k0, k1] = bytes.first_chunk()?;
        let len = usize::from(u16::from_ne_bytes([l0, l1]));
        let value = bytes.get(NLA_HDRLEN..len)?;
        bytes = bytes
            .get(len.next_multiple_of(NLA_ALIGNTO)..)
            .unwrap_or_default();
        Some((u16::from_ne_bytes([k0, k1]) & NLA_TYPE_MASK, value))
    })
}

/// The value of the first attribute of this kind.
pub(crate) fn find(bytes: &[u8], kind: u16) -> Option<&[u8]> {
    attributes(bytes).find_map(|(found, value)| (found == kind).then_some(value))
}

/// A big-endian number, as nftables has them.
pub(crate) fn find_number(bytes: &[u8], kind: u16) -> Option<u32> {
    Some(u32::from_be_bytes(find(bytes, kind)?.try_into().ok()?))
}

pub(crate) fn find_text(bytes: &[u8], kind: u16) -> Option<&str> {
    Some(
        str::from_utf8(find(bytes, kind)?)
            .ok()?
            .trim_end_matches('\0'),
    )
}

pub(crate) fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NLA_F_NESTED, &attributes.concat())
}

pub(crate) fn number(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

pub(crate) fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, format!("{value}\0").as_bytes())
}

pub(crate) fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

pub(crate) fn ip_address(octets: &[u8]) -> Option<IpAddr> {
    let ipv4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
    ipv4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from))
        .ok()
}
