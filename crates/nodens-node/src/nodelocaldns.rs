//! Recognising what NodeLocal DNSCache leaves behind when it is killed.
//!
//! Its rules are those of `initIptables` in `cmd/node-cache/app/cache_app.go` of kubernetes/dns.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use crate::observed::End::{Destination, Source};
use crate::observed::{Family, Observed, Protocol, Rule, Term};

pub(crate) const LINK: &str = "nodelocaldns";
const DNS_PORT: u16 = 53;
const DEFAULT_HEALTH_PORT: u16 = 8080;
const NOTRACK_COMMENT: &str = "NodeLocal DNS Cache: skip conntrack";
const ACCEPT_COMMENT: &str = "NodeLocal DNS Cache: allow DNS traffic";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Leftovers {
    pub rules: Vec<Rule>,
    /// Its index.
    pub link: Option<u32>,
}

/// `None` if there are none, or another program listens on one of their addresses or of ours.
pub(crate) fn leftovers(observed: &Observed, listen: &[SocketAddr]) -> Option<Leftovers> {
    let link = observed
        .nodelocaldns_link
        .as_ref()
        .filter(|link| link.kind == "dummy");
    let link = link.map(|link| link.index);
    let on_link = observed
        .addresses
        .iter()
        .filter(|address| Some(address.link) == link);
    let mut served: Vec<_> = on_link.map(|address| address.ip).collect();
    served.extend(listen.iter().map(SocketAddr::ip));

    let recognised = |rule: &Rule| Some((recognise(rule, &served)?, rule.clone()));
    let (of_rules, rules): (Vec<_>, Vec<_>) = observed.rules().filter_map(recognised).unzip();
    served.extend(of_rules);
    let is_running = (observed.other_sockets.iter())
        .any(|socket| socket.port() == DNS_PORT && served.contains(&socket.ip()));
    (!is_running && (link.is_some() || !rules.is_empty())).then_some(Leftovers { rules, link })
}

/// The address of a rule of which all is what NodeLocal DNSCache writes.
///
/// Until 2023 it wrote no comments. Of such rules only the NOTRACK ones for `served` count, since
/// they do harm; an accept rule could well be the operator's.
fn recognise(rule: &Rule, served: &[IpAddr]) -> Option<IpAddr> {
    let (end, ip) = rule.terms.iter().find_map(|term| match *term {
        Term::Address(end, ip) => Some((end, ip)),
        _ => None,
    })?;
    let port = rule.terms.iter().find_map(|term| match *term {
        Term::Port(_, port) => Some(port),
        _ => None,
    })?;
    let is_tcp = rule.terms.contains(&Term::Protocol(Protocol::Tcp));
    let has_comment = rule.comment().is_some();
    let is_health_check = is_tcp && (has_comment || port == DEFAULT_HEALTH_PORT);
    let chain = &rule.chain;
    let (verdict, comment) = match (chain.table.as_str(), chain.name.as_str(), end, port) {
        ("raw", "PREROUTING", Destination, DNS_PORT) | ("raw", "OUTPUT", _, DNS_PORT) => {
            (Term::Notrack, NOTRACK_COMMENT)
        }
        ("raw", "OUTPUT", ..) if is_health_check => (Term::Notrack, NOTRACK_COMMENT),
        ("filter", "INPUT", Destination, DNS_PORT) | ("filter", "OUTPUT", Source, DNS_PORT) => {
            (Term::Accept, ACCEPT_COMMENT)
        }
        _ => return None,
    };
    let may_lack_comment = verdict == Term::Notrack && served.contains(&ip);
    let mut expected = BTreeSet::from([
        Term::Address(end, ip),
        Term::Protocol(if is_tcp { Protocol::Tcp } else { Protocol::Udp }),
        Term::Port(end, port),
        Term::Counter,
        verdict,
    ]);
    if has_comment || !may_lack_comment {
        expected.insert(Term::Comment(comment.to_owned()));
    }
    (chain.family == Family::of(ip) && rule.terms == expected).then_some(ip)
}

/// Whether iptables' raw table takes queries for `listen` out of conntrack, whoever wrote the rule.
pub(crate) fn is_untracked(observed: &Observed, listen: SocketAddr) -> bool {
    let is_other_port =
        |term: &Term| matches!(*term, Term::Port(Destination, port) if port != listen.port());
    observed.rules().any(|rule| {
        rule.chain.name == "PREROUTING"
            && rule.terms.contains(&Term::Notrack)
            && rule
                .terms
                .contains(&Term::Address(Destination, listen.ip()))
            && !rule.terms.iter().any(is_other_port)
    })
}
