//! Bringing the node to what a [`NodeConfig`] asks, and saying what is in the way.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family as Labelled;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::ruleset::{Fingerprint, Ruleset, SocketMatch, TABLE};
use crate::sys::nftables::{self, Family, Rule};
use crate::{Error, NodeConfig, addresses, firewall};

/// Another agent's table stands for this long, since two overlap in a rollout and must not fight.
const TAKEOVER_GRACE: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It may never serve, or not know all addresses yet. It fills in what is missing, and changes
    /// nothing that works.
    Standby,
    Owner,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// Why the set-up is not in place.
    pub errors: Vec<String>,
    /// Whether queries reach the cluster's DNS while no agent listens.
    pub fails_open: bool,
    warnings: Vec<String>,
}

type ByLabel<M> = Labelled<[(&'static str, &'static str); 1], M>;

pub struct Node {
    socket: SocketMatch,
    /// The table that this agent last made its own.
    owned: Option<Fingerprint>,
    displaced: Option<Instant>,
    reported: Status,
    ok: Gauge,
    fail_open: ByLabel<Gauge>,
    errors: ByLabel<Counter>,
    loads: Counter,
    leftovers: Gauge,
}

impl Node {
    pub fn new(registry: &mut Registry) -> Self {
        let node = Self {
            socket: SocketMatch::Present,
            owned: None,
            displaced: None,
            reported: Status::default(),
            ok: Gauge::default(),
            fail_open: ByLabel::default(),
            errors: ByLabel::default(),
            loads: Counter::default(),
            leftovers: Gauge::default(),
        };
        registry.register(
            "node_setup_ok",
            "Whether the addresses and rules are in place",
            node.ok.clone(),
        );
        registry.register(
            "node_fail_open",
            "Whether queries would reach the cluster's DNS without the agent",
            node.fail_open.clone(),
        );
        registry.register(
            "nodecache_setup_errors",
            "Failed attempts at the node's set-up",
            node.errors.clone(),
        );
        registry.register(
            "node_ruleset_loads",
            "Times that the nftables table was loaded",
            node.loads.clone(),
        );
        registry.register(
            "node_leftover_notrack",
            "Listen addresses that iptables takes out of conntrack",
            node.leftovers.clone(),
        );
        node
    }

    /// `unserved` holds those of the cluster's DNS addresses that have no pod behind them. This
    /// blocks while programs run.
    pub fn reconcile(&mut self, config: &NodeConfig, unserved: &[IpAddr], role: Role) -> Status {
        let mut status = Status::default();
        let taking_over = role == Role::Owner
            && self.owned != Some(Ruleset::new(config, self.socket).fingerprint());
        // Rules first: an address with neither rules nor a socket would refuse queries.
        let table = self.table(config, role);
        let table = self.note("nftables", table, &mut status);
        self.note("interface_add", add_addresses(config), &mut status);
        // An agent whose own set-up has failed will not serve, so the older one keeps what it has.
        let taking_over = taking_over && status.errors.is_empty();
        if taking_over {
            self.note("interface_add", remove_other_addresses(config), &mut status);
        }
        let opened = firewall::open(&config.listen).and_then(|by_hand| {
            if taking_over {
                firewall::close_except(&config.listen).map(|_| by_hand)
            } else {
                Ok(by_hand)
            }
        });
        for advice in self
            .note("iptables", opened, &mut status)
            .unwrap_or_default()
        {
            self.errors
                .get_or_create(&[("errortype", "iptables")])
                .inc();
            status.warnings.push(advice);
        }
        status.warnings.extend(
            config
                .listen
                .iter()
                .filter_map(|&address| firewall::legacy_advice(address)),
        );
        status.fails_open = table.is_some_and(|found| found.fails_open);
        self.check_fail_open(config, unserved, &mut status);
        self.ok.set(status.errors.is_empty().into());
        self.log_news(&status);
        status
    }

    /// Call it after binding, so that host-network clients come back at once rather than in 5 s.
    pub fn welcome(&self, config: &NodeConfig) {
        if let Err(error) = nftables::nft(&Ruleset::new(config, self.socket).welcome()) {
            tracing::debug!(%error, "cannot clear the absent addresses");
        }
    }

    fn note<T>(
        &self,
        kind: &'static str,
        outcome: Result<T, Error>,
        status: &mut Status,
    ) -> Option<T> {
        let errors = self.errors.get_or_create_owned(&[("errortype", kind)]);
        let noted = outcome.map_err(|error| {
            errors.inc();
            let text = error.to_string();
            status
                .errors
                .extend((!status.errors.contains(&text)).then_some(text));
        });
        noted.ok()
    }

    /// Returns the fingerprint of the table that is then in place.
    fn table(&mut self, config: &NodeConfig, role: Role) -> Result<Fingerprint, Error> {
        let ruleset = Ruleset::new(config, self.socket);
        let wanted = ruleset.fingerprint();
        let rules = nftables::rules(Family::Inet, TABLE, None)?;
        let intact = rules
            .iter()
            .find_map(Rule::mark)
            .and_then(Fingerprint::parse)
            .filter(|found| found.rules == rules.len());
        match intact {
            Some(found) if found == wanted => {}
            Some(found) if role == Role::Standby => return Ok(found),
            Some(found)
                if self.owned == Some(wanted)
                    && self.displaced.get_or_insert_with(Instant::now).elapsed()
                        < TAKEOVER_GRACE =>
            {
                return Ok(found);
            }
            _ => match nftables::nft(&ruleset.script()) {
                // nft quotes the rule that the kernel refused.
                Err(Error::Program { stderr, .. })
                    if self.socket == SocketMatch::Present
                        && stderr.contains("socket wildcard") =>
                {
                    self.socket = SocketMatch::Absent;
                    return self
                        .table(config, role)
                        .inspect_err(|_| self.socket = SocketMatch::Present);
                }
                loaded => {
                    loaded?;
                    self.loads.inc();
                    tracing::info!(
                        repaired = self.owned == Some(wanted),
                        "loaded the nftables table inet {TABLE}"
                    );
                }
            },
        }
        self.displaced = None;
        if role == Role::Owner {
            self.owned = Some(wanted);
        }
        Ok(wanted)
    }

    fn check_fail_open(&self, config: &NodeConfig, unserved: &[IpAddr], status: &mut Status) {
        let untracked: Vec<_> = config
            .listen
            .iter()
            .filter(|&&address| firewall::has_notrack(address).unwrap_or(false))
            .collect();
        self.leftovers.set(untracked.len().try_into().unwrap_or(0));
        for address in &untracked {
            status.warnings.push(format!(
                "iptables' raw table has NOTRACK rules for {address}, as NodeLocal DNSCache leaves them when it is killed; \
                 once it is gone, delete them (iptables -t raw -S)"
            ));
        }
        let mut works = false;
        for (ipv4, family) in [(true, "ipv4"), (false, "ipv6")]
            .into_iter()
            .filter(|&(ipv4, _)| config.local(ipv4).is_some())
        {
            let why_not = match config.backup(ipv4) {
                _ if self.socket == SocketMatch::Absent => Some(
                    "nftables has no socket match here (Linux 5.10, CONFIG_NFT_SOCKET)".to_owned(),
                ),
                None => Some("there is no --cluster-dns address in that family".to_owned()),
                Some(backup) if unserved.contains(&backup) => {
                    Some(format!("no DNS pod is behind {backup}"))
                }
                Some(_) if !status.fails_open => Some("the rules are not loaded".to_owned()),
                Some(_) => (config
                    .shared()
                    .find(|shared| shared.is_ipv4() == ipv4 && untracked.contains(&shared)))
                .map(|shared| format!("NOTRACK rules keep kube-proxy from {shared}")),
            };
            works |= why_not.is_none();
            self.fail_open
                .get_or_create(&[("family", family)])
                .set(why_not.is_none().into());
            status
                .warnings
                .extend(why_not.map(|why| format!("no fail-open for {family}: {why}")));
        }
        status.fails_open &= works;
    }

    fn log_news(&mut self, status: &Status) {
        for error in status
            .errors
            .iter()
            .filter(|error| !self.reported.errors.contains(error))
        {
            tracing::error!("the node's set-up failed, and is retried: {error}");
        }
        for warning in status
            .warnings
            .iter()
            .filter(|warning| !self.reported.warnings.contains(warning))
        {
            tracing::warn!("{warning}");
        }
        if status.errors.is_empty()
            && (!self.reported.errors.is_empty() || status.fails_open != self.reported.fails_open)
        {
            tracing::info!(fails_open = status.fails_open, "the node is set up");
        }
        self.reported = status.clone();
    }
}

fn add_addresses(config: &NodeConfig) -> Result<(), Error> {
    let held = addresses::list()?;
    let missing = config
        .listen
        .iter()
        .filter(|listen| !held.iter().any(|&(address, _)| address == listen.ip()));
    // One family's failure must not keep the other from its address.
    let outcomes: Vec<_> = missing.map(|listen| addresses::add(listen.ip())).collect();
    outcomes.into_iter().collect()
}

fn remove_other_addresses(config: &NodeConfig) -> Result<(), Error> {
    let is_stale = |&(address, ours): &(IpAddr, bool)| {
        ours && !config.listen.iter().any(|listen| listen.ip() == address)
    };
    addresses::list()?
        .into_iter()
        .filter(is_stale)
        .try_for_each(|(address, _)| addresses::remove(address))
}

/// Removes all that any agent has set up, and says what that was.
pub fn teardown() -> Result<Vec<String>, Error> {
    let mut removed = Vec::new();
    for (address, _) in addresses::list()?.into_iter().filter(|&(_, ours)| ours) {
        addresses::remove(address)?;
        removed.push(format!("the address {address}"));
    }
    if nftables::has_table(Family::Inet, TABLE)? {
        nftables::nft(&format!("delete table inet {TABLE}\n"))?;
        removed.push(format!("the nftables table inet {TABLE}"));
    }
    let rules = firewall::close_except(&[])?;
    removed.extend((rules > 0).then(|| format!("{rules} rules in the host's firewall")));
    Ok(removed)
}
