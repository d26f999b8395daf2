//! Letting DNS through the host's firewall.
//!
//! An accept in our table cannot override a drop in another, and untracked packets are never
//! ESTABLISHED. So, as NodeLocal DNSCache does, accept rules go at the top of the host's own chains.

use std::net::SocketAddr;

use crate::Error;
use crate::sys::command;
use crate::sys::nftables::{self, Chain, Family, Hook, MARKER, Rule};

/// For each address and chain: UDP and TCP, queries and replies.
const RULES: usize = 4;

impl Chain {
    /// Older iptables refuse a table with rules that nft has written, so these get theirs from iptables.
    fn is_iptables(&self) -> bool {
        self.family != Family::Inet && matches!(self.name.as_str(), "INPUT" | "OUTPUT")
    }

    fn sees(&self, address: SocketAddr) -> bool {
        self.family == Family::Inet || (self.family == Family::Ip) == address.is_ipv4()
    }

    fn rules(&self) -> Result<Vec<Rule>, Error> {
        nftables::rules(self.family, &self.table, Some(&self.name))
    }

    /// The commands that open it for `listen`. The node's own clients reach the agent through `lo`.
    fn openings(&self, listen: SocketAddr) -> Vec<String> {
        let address = listen.ip();
        let port = listen.port();
        let ip = if listen.is_ipv4() { "ip" } else { "ip6" };
        let (agent, client, way) = if self.hook == Hook::Input {
            ('d', 's', 'i')
        } else {
            ('s', 'd', 'o')
        };
        let cases = ["udp", "tcp"]
            .into_iter()
            .flat_map(|protocol| [(protocol, agent, false), (protocol, client, true)]);
        let opening = |(protocol, end, on_lo): (&str, char, bool)| {
            if self.is_iptables() {
                let lo = if on_lo {
                    format!(" -{way} lo")
                } else {
                    String::new()
                };
                format!(
                    "-I {}{lo} -{end} {address} -p {protocol} --{end}port {port} -m comment --comment {MARKER}{listen} -j ACCEPT",
                    self.name
                )
            } else {
                let lo = if on_lo {
                    format!(" {way}if lo")
                } else {
                    String::new()
                };
                format!(
                    "insert rule {self}{lo} {ip} {end}addr {address} {protocol} {end}port {port} accept comment \"{MARKER}{listen}\""
                )
            }
        };
        cases.map(opening).collect()
    }

    fn open(&self, listen: SocketAddr) -> Result<(), Error> {
        let commands = self.openings(listen).join("\n");
        if self.is_iptables() {
            let program = if listen.is_ipv4() {
                "iptables-nft-restore"
            } else {
                "ip6tables-nft-restore"
            };
            command::run(
                program,
                &["--noflush"],
                &format!("*filter\n{commands}\nCOMMIT\n"),
            )
        } else {
            nftables::nft(&(commands + "\n"))
        }
    }

    fn delete<'a>(&self, rules: impl Iterator<Item = &'a Rule>) -> Result<usize, Error> {
        let commands: Vec<_> = rules
            .filter_map(Rule::handle)
            .map(|handle| format!("delete rule {self} handle {handle}\n"))
            .collect();
        if !commands.is_empty() {
            nftables::nft(&commands.concat())?;
        }
        Ok(commands.len())
    }
}

/// Leaves exactly one copy of each rule. Where that fails, it returns what to add by hand.
pub(crate) fn open(listen: &[SocketAddr]) -> Result<Vec<String>, Error> {
    let mut by_hand = Vec::new();
    // An iptables firewall often drops by a last rule rather than by policy.
    for chain in nftables::host_chains()?
        .iter()
        .filter(|chain| chain.drops || chain.is_iptables())
    {
        let rules = chain.rules()?;
        for &address in listen.iter().filter(|&&address| chain.sees(address)) {
            let mark = address.to_string();
            let held = rules.iter().filter(|rule| rule.mark() == Some(&mark));
            if held.clone().count() != RULES
                && let Err(error) = chain.open(address).and_then(|()| chain.delete(held))
            {
                let program = if !chain.is_iptables() {
                    "nft"
                } else if address.is_ipv4() {
                    "iptables"
                } else {
                    "ip6tables"
                };
                let commands: Vec<_> = chain
                    .openings(address)
                    .iter()
                    .map(|command| format!("{program} {command}"))
                    .collect();
                by_hand.push(format!(
                    "cannot open the host's firewall ({error}); if it drops DNS, add: {}",
                    commands.join("; ")
                ));
            }
        }
    }
    Ok(by_hand)
}

/// Removes the rules for all other addresses, and returns how many.
pub(crate) fn close_except(listen: &[SocketAddr]) -> Result<usize, Error> {
    let kept: Vec<_> = listen.iter().map(ToString::to_string).collect();
    let stale = |rule: &&Rule| {
        rule.mark()
            .is_some_and(|mark| !kept.iter().any(|kept| kept == mark))
    };
    nftables::host_chains()?
        .iter()
        .map(|chain| chain.delete(chain.rules()?.iter().filter(stale)))
        .sum()
}

/// iptables-legacy cannot be read through netlink, nor changed without the host's lock file.
pub(crate) fn legacy_advice(listen: SocketAddr) -> Option<String> {
    let (file, program) = if listen.is_ipv4() {
        ("ip_tables_names", "iptables")
    } else {
        ("ip6_tables_names", "ip6tables")
    };
    std::fs::read_to_string(format!("/proc/net/{file}"))
        .ok()
        .filter(|tables| tables.contains("filter"))?;
    let address = listen.ip();
    let port = listen.port();
    Some(format!(
        "this host has an iptables-legacy firewall, which nodens leaves alone; if it drops by default, add for udp and for tcp: \
         {program}-legacy -I INPUT -d {address} -p udp --dport {port} -j ACCEPT; \
         {program}-legacy -I OUTPUT -s {address} -p udp --sport {port} -j ACCEPT"
    ))
}

/// Whether iptables' raw table takes `listen` out of conntrack, as NodeLocal DNSCache makes it.
pub(crate) fn has_notrack(listen: SocketAddr) -> Result<bool, Error> {
    let rules = nftables::rules(
        if listen.is_ipv4() {
            Family::Ip
        } else {
            Family::Ip6
        },
        "raw",
        Some("PREROUTING"),
    )?;
    Ok(rules.iter().any(|rule| untracks(rule, listen)))
}

pub(crate) fn untracks(rule: &Rule, listen: SocketAddr) -> bool {
    let targets = [&b"NOTRACK\0"[..], b"notrack\0", b"CT\0"];
    rule.mentions(&crate::addresses::octets(listen.ip()))
        && targets.iter().any(|target| rule.mentions(target))
}
