//! Removing what NodeLocal DNSCache leaves behind when it is killed.

use std::net::SocketAddr;

use nix::net::if_::if_nametoindex;

use crate::sys::nftables::{self, Family, Rule};
use crate::sys::sockets;
use crate::{Error, addresses, firewall};

const LINK: &str = "nodelocaldns";
/// Starts the comment of its rules. Its early releases wrote none.
const COMMENT: &[u8] = b"NodeLocal DNS Cache";
const CHAINS: [(&str, &str); 4] = [
    ("raw", "PREROUTING"),
    ("raw", "OUTPUT"),
    ("filter", "INPUT"),
    ("filter", "OUTPUT"),
];

/// Does nothing while another program listens on its addresses or on ours.
pub(crate) fn remove_leftovers(listen: &[SocketAddr]) -> Result<(), Error> {
    let link = if_nametoindex(LINK).ok();
    let mut served = listen.to_vec();
    if let Some(link) = link {
        let on_link = addresses::list_on(link)?;
        served.extend(on_link.iter().map(|&(ip, _)| SocketAddr::new(ip, 53)));
    }
    let is_leftover = |rule: &&Rule| {
        rule.mentions(COMMENT) || served.iter().any(|&at| firewall::untracks(rule, at))
    };
    let mut deletions = Vec::new();
    for (family, word) in [(Family::Ip, "ip"), (Family::Ip6, "ip6")] {
        for (table, chain) in CHAINS {
            let rules = nftables::rules(family, table, Some(chain))?;
            let handles = rules.iter().filter(is_leftover).filter_map(Rule::handle);
            deletions.extend(
                handles
                    .map(|handle| format!("delete rule {word} {table} {chain} handle {handle}\n")),
            );
        }
    }
    if (link.is_none() && deletions.is_empty()) || sockets::held_by_another(&served)? {
        return Ok(());
    }
    if !deletions.is_empty() {
        nftables::nft(&deletions.concat())?;
    }
    link.map(addresses::remove_link).transpose()?;
    tracing::info!(
        rules = deletions.len(),
        link = link.is_some(),
        "removed what NodeLocal DNSCache left behind"
    );
    Ok(())
}
