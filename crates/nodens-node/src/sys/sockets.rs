//! Who listens on the node.

use std::collections::HashSet;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::Error;
use crate::addresses::octets;

/// Whether another process has a UDP socket at one of these very addresses.
pub(crate) fn held_by_another(addresses: &[SocketAddr]) -> Result<bool, Error> {
    let failed = || Error::system("list the node's sockets");
    let mut listing = fs::read_to_string("/proc/thread-self/net/udp").map_err(failed())?;
    // A kernel without IPv6 has no such file.
    listing += &fs::read_to_string("/proc/thread-self/net/udp6").unwrap_or_default();
    let ours: HashSet<_> = fs::read_dir("/proc/self/fd")
        .map_err(failed())?
        .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
        .collect();
    let wanted: Vec<_> = addresses.iter().copied().map(as_listed).collect();
    Ok(listing.lines().any(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        matches!(fields[..], [_, local, _, _, _, _, _, _, _, inode, ..]
            if wanted.iter().any(|address| address == local)
                && !ours.contains(&PathBuf::from(format!("socket:[{inode}]"))))
    }))
}

/// The kernel prints an address as 32-bit numbers in the machine's byte order.
fn as_listed(address: SocketAddr) -> String {
    let octets = octets(address.ip());
    let (words, _) = octets.as_chunks();
    let words: Vec<_> = words
        .iter()
        .map(|&word| format!("{:08X}", u32::from_ne_bytes(word)))
        .collect();
    format!("{}:{:04X}", words.concat(), address.port())
}
