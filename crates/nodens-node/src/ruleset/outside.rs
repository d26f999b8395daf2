//! The rules that keep other machines' queries out, and diverted queries in.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use nodens_config::NodeConfig;

use super::{DIVERT_PORT, FAMILIES, Ruleset, Words};
use crate::observed::Family;
use crate::uplinks::Uplink;

/// A port follows.
const DNS_TO: &str = "meta l4proto { tcp, udp } th dport";
/// Each chain, with its verdict on another machine's query and the base chains that jump to it.
const CHAINS: [(&str, &str, &[&str]); 2] = [
    (
        "skip_outsiders",
        "accept",
        &["prerouting", "nat_prerouting"],
    ),
    ("drop_outsiders", "drop", &["replies_to_host"]),
];

impl Ruleset {
    /// Their queries skip the rest of the table. So they are not diverted, and kube-proxy has those
    /// for a cluster IP, as it would without nodens. Those that it leaves to this node are dropped.
    pub(super) fn shut_out_other_machines(&mut self, config: &NodeConfig, uplinks: &[Uplink]) {
        (self.declarations).extend(CHAINS.map(|(chain, ..)| format!("chain {chain} {{ }}")));
        let Some(links) = set_of(uplinks.iter().map(|link| format!("\"{}\"", link.name))) else {
            return;
        };
        let macs: BTreeSet<_> = uplinks.iter().filter_map(|link| link.mac).collect();
        let macs = macs
            .iter()
            .map(|mac| mac.map(|byte| format!("{byte:02x}")).join(":"));
        let mut exceptions = Vec::from_iter(set_of(macs).map(|set| format!("ether saddr {set}")));
        for (ipv4, Words { ip, .. }) in FAMILIES {
            let networks = config
                .allow
                .iter()
                .filter(|net| net.addr().is_ipv4() == ipv4);
            let networks = set_of(networks.map(IpNet::to_string));
            exceptions.extend(networks.map(|set| format!("{ip} saddr {set}")));
        }
        for (chain, verdict, hooks) in CHAINS {
            self.add(chain, format!("iifname != {links} return"));
            for exception in &exceptions {
                self.add(chain, format!("{exception} return"));
            }
            self.add(chain, verdict.to_owned());
            for listen in &config.listen {
                let (address, port) = (listen.ip(), listen.port());
                let ip = Family::of(address);
                for hook in hooks {
                    self.add(
                        hook,
                        format!("{ip} daddr {address} {DNS_TO} {port} jump {chain}"),
                    );
                }
            }
        }
    }

    /// A diverted query that still has its address as it leaves has met no kube-proxy.
    pub(super) fn keep_off_the_default_route(&mut self, Words { ip, .. }: Words, backup: IpAddr) {
        self.add(
            "replies_to_pods",
            format!("{ip} daddr {backup} {DNS_TO} {DIVERT_PORT} oif != lo drop"),
        );
    }
}

/// In braces, as nft takes a set.
fn set_of(elements: impl IntoIterator<Item = String>) -> Option<String> {
    let elements = Vec::from_iter(elements);
    (!elements.is_empty()).then(|| format!("{{ {} }}", elements.join(", ")))
}
