//! Reading the node, and carrying out actions on it.

mod addresses;
mod command;
mod expressions;
mod netlink;
mod nftables;
pub(crate) mod owned_table;
mod routes;
mod sockets;

use std::net::{IpAddr, SocketAddr};

use nix::libc::ERESTART;

use nix::net::if_::if_nametoindex;

use crate::error::Error;
use crate::nodelocaldns;
use crate::observed::{BpfPlugin, Chain, ChainId, Family, Observed, Table};
use crate::plan::Action;

/// A set-up takes a few actions. More means that something undoes them as fast as they are done.
const MAX_ACTIONS: usize = 200;
/// How often a deletion is planned again because another program has just changed the ruleset.
const MAX_REPLANS: usize = 20;

/// What to look at besides the addresses, links and rules.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extras<'a> {
    /// They cost more to list than the rest, and few plans need them.
    pub sockets: bool,
    pub routes_to: &'a [IpAddr],
}

pub(crate) enum Step {
    Tried(Action, Result<(), Error>),
    /// The plan has nothing left to try on this node.
    Finished(Observed),
}

/// Looks at the node, and carries out the first action of the plan that is not yet in `tried`.
pub(crate) fn step(
    extras: Extras<'_>,
    tried: &mut Vec<Action>,
    plan: impl Fn(&Observed) -> Vec<Action>,
) -> Result<Step, Error> {
    let mut replans = 0;
    loop {
        // A firewall that is loaded again gives its handles to other rules. So a deletion holds
        // only for the generation of the ruleset in which it was planned.
        let generation = nftables::generation();
        let observed = observe(extras)?;
        let next = plan(&observed)
            .into_iter()
            .find(|action| !tried.contains(action));
        let Some(action) = next.filter(|_| tried.len() < MAX_ACTIONS) else {
            return Ok(Step::Finished(observed));
        };
        match apply(&action, &observed, generation) {
            Err(Error::System { cause, .. })
                if cause.raw_os_error() == Some(ERESTART) && replans < MAX_REPLANS =>
            {
                replans += 1;
            }
            outcome => {
                tried.push(action.clone());
                return Ok(Step::Tried(action, outcome));
            }
        }
    }
}

pub(crate) fn observe(extras: Extras<'_>) -> Result<Observed, Error> {
    // Without nftables, the agent can still have its link-local addresses.
    let (table, chains) = nftables::observe()
        .unwrap_or_else(|error| (Table::Unreadable(error.to_string()), Vec::new()));
    let addresses = addresses::list()?;
    let destinations = extras.routes_to.iter().copied();
    Ok(Observed {
        uplinks: routes::uplinks(&addresses)?,
        routed: destinations
            .filter(|&to| routes::has_own_route(to))
            .collect(),
        addresses,
        table,
        chains,
        nodelocaldns_link: addresses::link(nodelocaldns::LINK)?,
        bpf_plugin: (BpfPlugin::LINKS.into_iter())
            .find_map(|(plugin, link)| if_nametoindex(link).is_ok().then_some(plugin)),
        other_sockets: if extras.sockets {
            sockets::of_other_processes()?
        } else {
            Vec::new()
        },
    })
}

fn apply(
    action: &Action,
    observed: &Observed,
    generation: Result<u32, Error>,
) -> Result<(), Error> {
    match action {
        Action::LoadTable(ruleset) => nft(&ruleset.script(observed.intact_table())),
        Action::DeleteTable => nftables::delete_table(generation?),
        Action::AddAddress(ip) => addresses::add(*ip, observed.needs_site_scope()),
        Action::RemoveAddress(ip) => addresses::remove(*ip),
        Action::InsertRules(chain, rules) => {
            let found = observed.chains.iter().find(|found| found.id == *chain);
            let behind = found.map_or(0, Chain::leading_policy_jumps);
            let commands: Vec<_> = rules
                .iter()
                .map(|rule| rule.command(chain, behind))
                .collect();
            insert(chain, &commands.join("\n"))
        }
        Action::DeleteRules(rules) => nftables::delete_rules(rules, generation?),
        Action::RemoveNodeLocalDns(leftovers) => {
            nftables::delete_rules(&leftovers.rules, generation?)?;
            leftovers.link.map_or(Ok(()), addresses::remove_link)
        }
    }
}

fn insert(chain: &ChainId, commands: &str) -> Result<(), Error> {
    let program = match chain.family {
        Family::Ip if chain.is_iptables() => "iptables-nft-restore",
        Family::Ip6 if chain.is_iptables() => "ip6tables-nft-restore",
        _ => return nft(&format!("{commands}\n")),
    };
    command::run(
        program,
        &["--noflush"],
        &format!("*filter\n{commands}\nCOMMIT\n"),
    )
}

/// Runs `script` as one transaction.
pub(crate) fn nft(script: &str) -> Result<(), Error> {
    command::run("nft", &["-f", "/dev/stdin"], script)
}

pub(crate) fn has_legacy_firewall(listen: SocketAddr) -> bool {
    let family = Family::of(listen.ip());
    std::fs::read_to_string(format!("/proc/net/{family}_tables_names"))
        .is_ok_and(|tables| tables.contains("filter"))
}
