//! Who listens on the node.

use std::collections::HashSet;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::error::Error;
use crate::sys::netlink::ip_address;

/// The addresses of their UDP sockets.
pub(super) fn of_other_processes() -> Result<Vec<SocketAddr>, Error> {
    let failed = || Error::system("list the node's sockets");
    let mut listing = fs::read_to_string("/proc/thread-self/net/udp").map_err(failed())?;
    // A kernel without IPv6 has no such file.
    listing += &fs::read_to_string("/proc/thread-self/net/udp6").unwrap_or_default();
    let ours: HashSet<_> = fs::read_dir("/proc/self/fd")
        .map_err(failed())?
        .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
        .collect();
    let sockets = listing.lines().filter_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (local, inode) = (fields.get(1)?, fields.get(9)?);
        parse(local).filter(|_| !ours.contains(&PathBuf::from(format!("socket:[{inode}]"))))
    });
    Ok(sockets.collect())
}

/// The kernel prints an address as 32-bit numbers in the machine's byte order.
fn parse(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.split_once(':')?;
    let mut octets = Vec::new();
    for word in address.as_bytes().chunks(8) {
        octets.extend(
            u32::from_str_radix(str::from_utf8(word).ok()?, 16)
                .ok()?
                .to_ne_bytes(),
        );
    }
    Some((ip_address(&octets)?, u16::from_str_radix(port, 16).ok()?).into())
}
