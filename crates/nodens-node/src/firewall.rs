//! The rules that let DNS through the host's firewall.
//!
//! An accept in our table cannot override a drop in another, and untracked packets are never
//! ESTABLISHED. So, as NodeLocal DNSCache does, accept rules go at the top of the host's own chains.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use crate::observed::{Chain, ChainId, End, Family, Hook, Protocol, Rule, Term};
use crate::ruleset::COMMENT_PREFIX;

impl ChainId {
    /// Older iptables refuse a table with rules that nft has written, so these get theirs from iptables.
    pub(crate) fn is_iptables(&self) -> bool {
        self.family != Family::Inet && matches!(self.name.as_str(), "INPUT" | "OUTPUT")
    }

    fn filters(&self, listen: SocketAddr) -> bool {
        let is_filter_table = self.family == Family::of(listen.ip()) && self.table == "filter";
        self.hook != Hook::Prerouting && (self.family == Family::Inet || is_filter_table)
    }
}

impl Chain {
    /// An iptables firewall often drops by a last rule rather than by policy.
    pub(crate) fn may_drop(&self) -> bool {
        self.drops_by_policy || self.id.is_iptables()
    }

    /// How many of its first rules reach as far as the last jump to a plugin's network policies. An
    /// accept rule above those would give DNS to pods that a policy isolates.
    pub(crate) fn leading_policy_jumps(&self) -> usize {
        let is_jump = |rule: &Rule| {
            let comment = rule.comment().unwrap_or_default();
            comment.starts_with("cali:") || comment.starts_with("kube-router netpol")
        };
        let is_ours = |rule: &Rule| AcceptRule::recognise(rule).is_some();
        let leading = self
            .rules
            .iter()
            .take_while(|rule| is_jump(rule) || is_ours(rule));
        let last = leading.enumerate().filter(|(_, rule)| is_jump(rule)).last();
        (last.filter(|_| self.id.hook == Hook::Input)).map_or(0, |(at, _)| at + 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AcceptRule {
    pub listen: SocketAddr,
    protocol: Protocol,
    /// The end of the packet at which `listen` is.
    end: End,
    on_loopback: bool,
}

impl AcceptRule {
    /// For the packets of the agent, and for those of the node's own clients, which go through `lo`.
    pub(crate) fn all(chain: &ChainId, listen: SocketAddr) -> Vec<Self> {
        if !chain.filters(listen) {
            return Vec::new();
        }
        let ends = match chain.hook {
            Hook::Input => [(End::Destination, false), (End::Source, true)],
            _ => [(End::Source, false), (End::Destination, true)],
        };
        let rules = [Protocol::Udp, Protocol::Tcp].map(|protocol| {
            ends.map(|(end, on_loopback)| Self {
                listen,
                protocol,
                end,
                on_loopback,
            })
        });
        rules.concat()
    }

    /// A rule is ours only if all of it is what nodens writes in that chain.
    pub(crate) fn recognise(rule: &Rule) -> Option<Self> {
        let listen = rule.comment()?.strip_prefix(COMMENT_PREFIX)?.parse().ok()?;
        let mut candidates = Self::all(&rule.chain, listen).into_iter();
        candidates.find(|candidate| candidate.terms(&rule.chain) == rule.terms)
    }

    /// What the kernel holds once [`Self::command`] has run.
    pub(crate) fn terms(self, chain: &ChainId) -> BTreeSet<Term> {
        let ip = self.listen.ip();
        let mut terms = BTreeSet::from([
            Term::Address(self.end, ip),
            Term::Protocol(self.protocol),
            Term::Port(self.end, self.listen.port()),
            Term::Comment(format!("{COMMENT_PREFIX}{}", self.listen)),
            Term::Accept,
        ]);
        terms.extend(self.on_loopback.then_some(Term::Loopback(self.end)));
        terms.extend(chain.is_iptables().then_some(Term::Counter));
        terms.extend((chain.family == Family::Inet).then_some(Term::Family(Family::of(ip))));
        terms
    }

    /// The arguments for the chain's [`program`]. In iptables, the rule goes `behind` so many others.
    pub(crate) fn command(self, chain: &ChainId, behind: usize) -> String {
        let ChainId {
            family,
            table,
            name,
            ..
        } = chain;
        let (address, port) = (self.listen.ip(), self.listen.port());
        let comment = format!("{COMMENT_PREFIX}{}", self.listen);
        let protocol = match self.protocol {
            Protocol::Udp => "udp",
            Protocol::Tcp => "tcp",
        };
        let (end, iptables_lo, nft_lo) = match self.end {
            End::Source => ('s', " -i lo", " iif lo"),
            End::Destination => ('d', " -o lo", " oif lo"),
        };
        if chain.is_iptables() {
            let lo = if self.on_loopback { iptables_lo } else { "" };
            let place = if behind == 0 {
                String::new()
            } else {
                format!(" {}", behind + 1)
            };
            format!(
                "-I {name}{place}{lo} -{end} {address} -p {protocol} --{end}port {port} -m comment --comment {comment} -j ACCEPT"
            )
        } else {
            let lo = if self.on_loopback { nft_lo } else { "" };
            let ip = Family::of(address);
            format!(
                "insert rule {family} {table} {name}{lo} {ip} {end}addr {address} {protocol} {end}port {port} accept comment \"{comment}\""
            )
        }
    }
}

/// With which an operator adds rules to `chain`.
pub(crate) fn program(chain: &ChainId) -> &'static str {
    match chain.family {
        Family::Ip if chain.is_iptables() => "iptables",
        Family::Ip6 if chain.is_iptables() => "ip6tables",
        _ => "nft",
    }
}

/// iptables-legacy cannot be read through netlink, nor changed without the host's lock file.
pub(crate) fn legacy_advice(listen: SocketAddr) -> String {
    let program = if listen.is_ipv4() {
        "iptables"
    } else {
        "ip6tables"
    };
    let (address, port) = (listen.ip(), listen.port());
    format!(
        "this host has an iptables-legacy firewall, which nodens leaves alone; if it drops by default, add for udp and for tcp: \
         {program}-legacy -I INPUT -d {address} -p udp --dport {port} -j ACCEPT; \
         {program}-legacy -I OUTPUT -s {address} -p udp --sport {port} -j ACCEPT"
    )
}
