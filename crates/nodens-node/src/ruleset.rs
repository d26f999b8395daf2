//! The table that sends DNS to the agent while it listens, and to the cluster's DNS otherwise.
//!
//! The kernel decides for each packet and kube-proxy knows the DNS pods, so the table holds however
//! long the agent is dead.

mod outside;

use std::net::{IpAddr, SocketAddr};

use nodens_config::{FAIL_OPEN_TTL, NodeConfig, is_node_local};
use siphasher::sip::SipHasher13;

use crate::observed::Observed;

pub(crate) const TABLE: &str = "nodens";
/// By either of these, a table that has lost its rules is still known to be ours.
pub(crate) const DISTINCTIVE_CHAINS: [&str; 2] = ["stamp", "replies_to_pods"];
/// Starts the comment of every rule that must be found again.
pub(crate) const COMMENT_PREFIX: &str = "nodens:";
/// The tag is the packet's priority, which means nothing for local delivery and which a veth
/// clears. Every bit of the packet mark is claimed by some network plugin.
pub(crate) const TAG: u32 = 0x6e64_0001;
/// Only diverted queries use this port of the cluster's DNS, which is how their replies are known
/// without a packet mark.
pub(crate) const DIVERT_PORT: u16 = 5300;

/// How the table knows that an agent listens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Detection {
    /// The agent's own table has tagged the packet.
    Tag,
    /// The `socket` match. It also sees programs that tag nothing, but not from the output hook.
    SocketMatch,
    /// It does not, so nothing fails open.
    #[default]
    None,
}

impl Detection {
    /// nft quotes the rule that the kernel has refused.
    pub(crate) fn is_quoted_in(self, complaint: &str) -> bool {
        match self {
            Self::Tag => complaint.contains("meta priority"),
            Self::SocketMatch => complaint.contains("socket wildcard"),
            Self::None => false,
        }
    }
}

/// The base chains. Both raw ones run before iptables' raw table, so that a NOTRACK rule left there
/// for the local address does not see a diverted query. The last two see a packet after all
/// translation, kube-proxy's included.
const HOOKS: [(&str, &str); 6] = [
    ("prerouting", "filter hook prerouting priority -310"),
    ("output", "route hook output priority -310"),
    ("nat_prerouting", "nat hook prerouting priority -110"),
    ("nat_postrouting", "nat hook postrouting priority 100"),
    ("replies_to_pods", "filter hook postrouting priority 150"),
    ("replies_to_host", "filter hook input priority 150"),
];

/// What the table says of itself, in the comment of one rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    pub digest: u64,
    pub rules: usize,
    pub fails_open: bool,
    /// In a last field, which format 1 does not have.
    pub needs_tag: bool,
}

impl Fingerprint {
    pub(crate) fn parse(comment: &str) -> Option<Self> {
        let mut fields = comment.strip_prefix(COMMENT_PREFIX)?.split(':');
        let digest = u64::from_str_radix(fields.next()?, 16).ok()?;
        let rules = fields.next()?.parse().ok()?;
        Some(Self {
            digest,
            rules,
            fails_open: fields.next()? == "fails-open",
            needs_tag: fields.next() == Some("tag"),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ruleset {
    /// Sets and regular chains.
    declarations: Vec<String>,
    rules: Vec<(String, String)>,
    /// The suffixes of the families that divert.
    diverting: Vec<u8>,
    pub detection: Detection,
}

/// The words that differ between IPv4 and IPv6.
#[derive(Clone, Copy)]
struct Words {
    ip: &'static str,
    n: u8,
}

/// Each with whether it is IPv4.
const FAMILIES: [(bool, Words); 2] = [
    (true, Words { ip: "ip", n: 4 }),
    (false, Words { ip: "ip6", n: 6 }),
];

/// UTF-8 never has this byte.
const END_OF_TEXT: u8 = 0xff;

const SYN: &str = "tcp flags & (syn | ack) == syn";

impl Ruleset {
    pub(crate) fn new(config: &NodeConfig, detection: Detection, node: &Observed) -> Self {
        let mut ruleset = Self {
            detection,
            ..Self::default()
        };
        ruleset.shut_out_other_machines(config, &node.uplinks);
        for (ipv4, words) in FAMILIES {
            let Some(local) = config.local(ipv4) else {
                continue;
            };
            if detection == Detection::None {
                // Taking a cluster IP would leave it dead with the agent, so kube-proxy keeps those.
                if !config.track_udp {
                    let Words { ip, .. } = words;
                    let address = local.ip();
                    let port = local.port();
                    ruleset.add(
                        "prerouting",
                        format!("{ip} daddr {address} udp dport {port} notrack"),
                    );
                    ruleset.add(
                        "output",
                        format!("{ip} daddr {address} udp dport {port} notrack"),
                    );
                    ruleset.add(
                        "output",
                        format!("{ip} saddr {address} udp sport {port} notrack"),
                    );
                }
                continue;
            }
            ruleset.declare_sets(words);
            for &address in config
                .listen
                .iter()
                .filter(|address| address.is_ipv4() == ipv4)
            {
                let backup = config.backup(ipv4).filter(|_| address == local);
                ruleset.listen(words, address, backup, config.track_udp);
            }
            if let Some(backup) = config.backup(ipv4).filter(|ip| !node.routed.contains(ip)) {
                ruleset.keep_off_the_default_route(words, backup);
            }
        }
        ruleset
    }

    fn add(&mut self, chain: &str, rule: String) {
        self.rules.push((chain.to_owned(), rule));
    }

    /// With `typeof`: nft 1.0.6 crashes as it lists a set that 1.1.3 has declared with `type`.
    fn declare_sets(&mut self, Words { ip, n }: Words) {
        if self.detection != Detection::Tag {
            // Addresses where a host-network query has just found no socket.
            self.declarations.push(format!(
                "set absent{n} {{ typeof {ip} daddr; flags dynamic, timeout; timeout 5s; }}"
            ));
        }
        // TCP clients that connected while the agent was away. They stay diverted.
        self.declarations.push(format!(
            "set diverted{n} {{ typeof {ip} saddr . tcp sport; flags dynamic, timeout; timeout 2m; }}"
        ));
        // Addresses with a diverted connection for which that set had no room.
        self.declarations.push(format!(
            "set overflowed{n} {{ typeof {ip} daddr; flags dynamic, timeout; timeout 2m; }}"
        ));
        // TCP clients of the agent at a cluster IP. It closes a connection that is idle for 10 s.
        self.declarations.push(format!(
            "set untracked{n} {{ typeof {ip} saddr . tcp sport; flags dynamic, timeout; timeout 20s; }}"
        ));
    }

    fn listen(
        &mut self,
        words: Words,
        listen: SocketAddr,
        backup: Option<IpAddr>,
        track_udp: bool,
    ) {
        let Words { ip, n } = words;
        let address = listen.ip();
        let port = listen.port();
        let udp = format!("{ip} daddr {address} udp dport {port}");
        let tcp = format!("{ip} daddr {address} tcp dport {port}");
        let notrack = if track_udp { "" } else { "notrack" };
        let client = format!("{ip} saddr . tcp sport");
        let forget =
            format!("delete @diverted{n} {{ {client} }} delete @overflowed{n} {{ {ip} daddr }}");

        // What says that the agent is here, in prerouting and in output.
        let (here, here_for_host) = if self.detection == Detection::Tag {
            let tagged = format!("meta priority {:x}:{:x}", TAG >> 16, TAG & 0xffff);
            (tagged.clone(), tagged)
        } else {
            // This matches only a socket bound to the very address, not a server on the wildcard.
            (
                "socket wildcard 0".to_owned(),
                format!("{ip} daddr != @absent{n}"),
            )
        };

        let hops = if address.is_ipv4() {
            "ip ttl"
        } else {
            "ip6 hoplimit"
        };
        let here = format!("{here} {hops} != {}-{FAIL_OPEN_TTL}", FAIL_OPEN_TTL - 5);

        // For TCP only a SYN decides, so that a connection stays with whoever accepted it.
        self.add("prerouting", format!("{udp} {here} {notrack} accept"));
        if !is_node_local(address) && backup.is_none() && !track_udp {
            self.untrack_tcp(words, listen, &here);
        }
        self.add("prerouting", format!("{tcp} {SYN} {here} {forget} accept"));
        if self.detection != Detection::Tag {
            // In output, `socket` sees the sender's socket. So the agent is taken to be there; a miss
            // is refused, and marks the address as absent.
            let missed = format!("update @absent{n} {{ {ip} daddr }}");
            self.add("prerouting", format!("iif lo {udp} {missed}"));
            self.add("prerouting", format!("iif lo {tcp} {SYN} {missed}"));
        }
        self.add(
            "output",
            format!("{ip} saddr {address} udp sport {port} {notrack} accept"),
        );
        self.add("output", format!("{udp} {here_for_host} {notrack} accept"));
        // A host-network client picks the listen address as its source, and a DNS pod on another node
        // could not answer to that.
        self.add(
            "nat_postrouting",
            format!("{ip} saddr {address} oif != lo ct status dnat masquerade"),
        );

        if !is_node_local(address) {
            // DNAT to the same address keeps kube-proxy, at priority -100, from translating what is
            // tracked. Not in output: its nftables mode rejects a local connection to a cluster IP that
            // it has not translated.
            for query in [&tcp, &udp] {
                self.add(
                    "nat_prerouting",
                    format!("{query} {here} dnat {ip} to {address}"),
                );
            }
        }
        if let Some(backup) = backup {
            self.add(
                "output",
                format!("{tcp} {SYN} {here_for_host} {forget} accept"),
            );
            for (chain, here) in [("prerouting", &here), ("output", &here_for_host)] {
                self.add(
                    chain,
                    format!("{tcp} {here} {client} != @diverted{n} accept"),
                );
            }
            for query in [&udp, &tcp] {
                self.add("prerouting", format!("iif != lo {query} goto divert{n}"));
                self.add("output", format!("{query} goto divert{n}"));
            }
            self.divert(words, listen, backup);
        }
    }

    /// While a Service has no ready pod, kube-proxy's nftables mode rejects each packet for it that
    /// conntrack calls new, even on its way to a local socket. The agent's connections are listed,
    /// since kube-proxy's need conntrack. One that finds the list full is tracked.
    fn untrack_tcp(&mut self, Words { ip, n }: Words, listen: SocketAddr, here: &str) {
        let (address, port) = (listen.ip(), listen.port());
        let tcp = format!("{ip} daddr {address} tcp dport {port}");
        let client = format!("{ip} saddr . tcp sport");
        let untrack = format!("update @untracked{n} {{ {client} }} notrack accept");
        for rule in [
            format!("{tcp} {SYN} iif != lo {here} {untrack}"),
            format!("{tcp} {SYN} delete @untracked{n} {{ {client} }}"),
            format!("{tcp} {client} @untracked{n} {untrack}"),
        ] {
            self.add("prerouting", rule);
        }
        self.add(
            "output",
            format!("{ip} saddr {address} tcp sport {port} {ip} daddr . tcp dport @untracked{n} notrack accept"),
        );
    }

    /// Rewrites by hand, not by DNAT: a packet is translated only once, and that turn is kube-proxy's.
    fn divert(&mut self, Words { ip, n }: Words, local: SocketAddr, backup: IpAddr) {
        let chain = format!("divert{n}");
        let client = format!("{ip} saddr . tcp sport");
        self.declarations.push(format!("chain {chain} {{ }}"));
        self.diverting.push(n);
        self.add(
            &chain,
            format!(
                "udp dport {} {ip} daddr set {backup} udp dport set {DIVERT_PORT} accept",
                local.port()
            ),
        );
        // A connection that is not listed is that of an agent that is stopping, unless the list has
        // overflowed since an agent last took one.
        let rewrite = format!("{ip} daddr set {backup} tcp dport set {DIVERT_PORT} accept");
        let overflow = format!("update @overflowed{n} {{ {ip} daddr }}");
        for rule in [
            format!("{SYN} add @diverted{n} {{ {client} }}"),
            format!("{client} @diverted{n} update @diverted{n} {{ {client} }} {rewrite}"),
            format!("{SYN} {overflow}"),
            format!("{ip} daddr @overflowed{n} {overflow} {rewrite}"),
        ] {
            self.add(&chain, rule);
        }
        for (chain, protocol) in ["replies_to_pods", "replies_to_host"]
            .into_iter()
            .flat_map(|chain| [(chain, "udp"), (chain, "tcp")])
        {
            let restore = format!(
                "{ip} saddr set {} {protocol} sport set {}",
                local.ip(),
                local.port()
            );
            self.add(
                chain,
                format!("{ip} saddr {backup} {protocol} sport {DIVERT_PORT} {restore}"),
            );
        }
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprint {
            digest: self.digest(),
            rules: self.rules.len() + 1,
            fails_open: !self.diverting.is_empty(),
            needs_tag: self.detection == Detection::Tag,
        }
    }

    /// An agent that finds another digest loads the table again.
    fn digest(&self) -> u64 {
        let mut bytes = Vec::new();
        let mut add_list = |len: usize, texts: Vec<&str>| {
            bytes.extend((len as u64).to_le_bytes());
            for text in texts {
                bytes.extend(text.as_bytes());
                bytes.push(END_OF_TEXT);
            }
        };
        let hooks = HOOKS.iter().flat_map(|&(chain, hook)| [chain, hook]);
        add_list(HOOKS.len(), hooks.collect());
        let declarations = self.declarations.iter().map(String::as_str);
        add_list(self.declarations.len(), declarations.collect());
        let rules = self.rules.iter().flat_map(|(chain, rule)| [chain, rule]);
        add_list(self.rules.len(), rules.map(String::as_str).collect());
        SipHasher13::new().hash(&bytes)
    }

    /// Replaces the table, whose fingerprint is `loaded`, in one transaction.
    pub(crate) fn script(&self, loaded: Option<Fingerprint>) -> String {
        // A flush keeps the sets, and so the TCP connections in them. Format 1 declares its sets in
        // another way, and a damaged table may hold anything.
        let clear = if loaded.is_some_and(|table| table.needs_tag) {
            "flush"
        } else {
            "delete"
        };
        let Fingerprint {
            digest,
            rules,
            fails_open,
            needs_tag,
        } = self.fingerprint();
        let tag = if needs_tag { ":tag" } else { "" };
        let mode = if fails_open {
            "fails-open"
        } else {
            "fails-closed"
        };
        let stamp = format!(
            "chain stamp {{\n    return comment \"{COMMENT_PREFIX}{digest:x}:{rules}:{mode}{tag}\"\n  }}"
        );
        let hooks = HOOKS
            .iter()
            .map(|(name, hook)| format!("chain {name} {{ type {hook}; }}"));
        let body = self
            .declarations
            .iter()
            .cloned()
            .chain(hooks)
            .chain([stamp])
            .collect::<Vec<_>>()
            .join("\n  ");
        let rules = self
            .rules
            .iter()
            .map(|(chain, rule)| format!("add rule inet {TABLE} {chain} {rule}\n"));
        rules.fold(
            format!("table inet {TABLE}\n{clear} table inet {TABLE}\ntable inet {TABLE} {{\n  {body}\n}}\n"),
            |script, rule| script + &rule,
        )
    }
}

/// Lets host-network clients come back to an agent that has just bound.
pub(crate) fn flush_absent_sets(config: &NodeConfig) -> String {
    let families = FAMILIES
        .iter()
        .filter(|(ipv4, _)| config.local(*ipv4).is_some());
    let flush =
        |(_, Words { n, .. }): &(bool, Words)| format!("flush set inet {TABLE} absent{n}\n");
    families.map(flush).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The comment is from a table of format 1.
    #[test]
    fn a_table_of_format_1_is_understood() {
        let expected = Fingerprint {
            digest: 0x320f_8bbd_50b1_9c11,
            rules: 20,
            fails_open: true,
            needs_tag: false,
        };
        let loaded = Fingerprint::parse("nodens:320f8bbd50b19c11:20:fails-open");
        assert_eq!(loaded, Some(expected));
    }
}
