//! What is on the node, as plain data.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use crate::ruleset::Fingerprint;
use crate::uplinks::Uplink;

/// The index of `lo`, in every network namespace.
pub(crate) const LOOPBACK: u32 = 1;
/// The route metric that marks an address as ours. IPv6 addresses have no labels.
pub(crate) const ADDRESS_METRIC: u32 = 0x6e64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Observed {
    pub addresses: Vec<Address>,
    pub uplinks: Vec<Uplink>,
    /// Those of the cluster's DNS addresses to which a route other than the default one leads.
    pub routed: Vec<IpAddr>,
    pub table: Table,
    /// The base chains in which nodens or NodeLocal DNSCache may have put rules.
    pub chains: Vec<Chain>,
    /// The link named `nodelocaldns`.
    pub nodelocaldns_link: Option<Link>,
    pub bpf_plugin: Option<BpfPlugin>,
    /// The UDP sockets of other processes.
    pub other_sockets: Vec<SocketAddr>,
}

impl Observed {
    pub(crate) fn has_on_loopback(&self, ip: IpAddr) -> bool {
        (self.addresses.iter()).any(|address| address.link == LOOPBACK && address.ip == ip)
    }

    pub(crate) fn our_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let ours = self.addresses.iter().filter(|address| {
            address.link == LOOPBACK && address.is_single && address.metric == Some(ADDRESS_METRIC)
        });
        ours.map(|address| address.ip)
    }

    /// Until cilium#41778, its BPF host routing delivers nothing to an address with host scope.
    pub(crate) fn needs_site_scope(&self) -> bool {
        self.bpf_plugin == Some(BpfPlugin::Cilium)
    }

    pub(crate) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.chains.iter().flat_map(|chain| &chain.rules)
    }

    pub(crate) fn intact_table(&self) -> Option<Fingerprint> {
        match self.table {
            Table::Intact(fingerprint) => Some(fingerprint),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub link: u32,
    pub ip: IpAddr,
    /// Whether its prefix is /32, or /128 for IPv6.
    pub is_single: bool,
    pub metric: Option<u32>,
    pub has_host_scope: bool,
}

/// A network plugin that takes pods' packets on their own links, before the node's rules see them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BpfPlugin {
    Cilium,
    Calico,
}

impl BpfPlugin {
    /// Each with a link that it makes on every node.
    pub(crate) const LINKS: [(Self, &str); 2] =
        [(Self::Cilium, "cilium_host"), (Self::Calico, "bpfin.cali")];
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Link {
    pub index: u32,
    /// As in `ip link add type KIND`.
    pub kind: String,
}

/// The table `inet nodens`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Table {
    #[default]
    Absent,
    Intact(Fingerprint),
    /// It is ours, but has lost or gained rules.
    Damaged,
    /// Somebody else has made a table of that name.
    Foreign,
    /// With the cause.
    Unreadable(String),
}

/// With the numbers of `NFPROTO_INET`, `NFPROTO_IPV4` and `NFPROTO_IPV6`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Family {
    Inet = 1,
    Ip = 2,
    Ip6 = 10,
}

impl Family {
    pub(crate) fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::Ip } else { Self::Ip6 }
    }
}

/// As `nft` names it.
impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hook {
    Prerouting,
    Input,
    Output,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ChainId {
    pub family: Family,
    pub table: String,
    pub name: String,
    pub hook: Hook,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Chain {
    pub id: ChainId,
    pub drops_by_policy: bool,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    pub chain: ChainId,
    pub handle: u64,
    /// A set, since each version of iptables has its own order for them.
    pub terms: BTreeSet<Term>,
}

impl Rule {
    pub(crate) fn comment(&self) -> Option<&str> {
        self.terms.iter().find_map(|term| match term {
            Term::Comment(text) => Some(text.as_str()),
            _ => None,
        })
    }
}

/// One match or statement of a rule, whichever program wrote it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Term {
    Family(Family),
    /// The packet comes in through `lo`, or goes out through it.
    Loopback(End),
    Address(End, IpAddr),
    Protocol(Protocol),
    Port(End, u16),
    Comment(String),
    Counter,
    Accept,
    Notrack,
    /// Anything else. Neither nodens nor NodeLocal DNSCache wrote a rule that has it.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum End {
    Source,
    Destination,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Protocol {
    Udp,
    Tcp,
}
