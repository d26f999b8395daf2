//! Bringing the node to what a [`NodeConfig`] asks, and saying what is in the way.

mod checks;

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use nodens_metrics::{self as metrics, Counter, Family as Labelled, Gauge, Registry};

use crate::proof::{ArrivalProof, DivertProof, FailOpenGauge};
use crate::ruleset::{Fingerprint, Ruleset, Sensor, TABLE};
use crate::sys::nftables::{self, Family, Rule};
use crate::sys::sockets;
use crate::{Error, Presence, addresses, firewall, nodelocaldns};
use nodens_config::NodeConfig;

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
    pub findings: NodeFindings,
    /// Cluster IPs that stay with kube-proxy, and so cannot be bound.
    pub left_out: Vec<SocketAddr>,
    /// What real queries have shown to work.
    proven: Vec<String>,
}

/// What the operator should know of a node that is set up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeFindings {
    /// Why it would not fail open, for each family in which it would not.
    pub fail_open: Vec<String>,
    /// Why the cluster IPs of `take_service` do not lead to the agent.
    pub take_service: Vec<String>,
    /// What may be a fault, but only the operator can tell.
    pub warnings: Vec<String>,
}

impl NodeFindings {
    fn all(&self) -> impl Iterator<Item = &String> {
        (self.fail_open.iter())
            .chain(&self.take_service)
            .chain(&self.warnings)
    }
}

pub struct Node {
    /// As the agent started. Only its addresses change later.
    options: NodeConfig,
    presence: Presence,
    /// Of the table that this agent wants.
    sensor: Sensor,
    /// Those that this node has turned out to lack.
    lacking: Vec<Sensor>,
    diverts: HashMap<IpAddr, DivertProof>,
    arrivals: HashMap<SocketAddr, ArrivalProof>,
    /// The table that this agent last made its own.
    owned: Option<Fingerprint>,
    displaced: Option<Instant>,
    reported: Status,
    ok: Gauge,
    fail_open: FailOpenGauge,
    errors: Labelled<Counter, 1>,
    loads: Counter,
    leftovers: Gauge,
    service_taken: Gauge,
}

impl Node {
    pub fn new(registry: &mut Registry, options: NodeConfig) -> Self {
        let service_taken = match options.take_service {
            Some(_) => metrics::NODE_SERVICE_TAKEN.register(registry),
            None => Gauge::default(),
        };
        Self {
            options,
            presence: Presence::default(),
            sensor: Sensor::Tag,
            lacking: Vec::new(),
            diverts: HashMap::new(),
            arrivals: HashMap::new(),
            service_taken,
            owned: None,
            displaced: None,
            reported: Status::default(),
            ok: metrics::NODE_SETUP_OK.register(registry),
            fail_open: FailOpenGauge::register(registry),
            errors: metrics::NODE_SETUP_ERRORS.register_family(registry),
            loads: metrics::NODE_RULESET_LOADS.register(registry),
            leftovers: metrics::NODE_LEFTOVER_NOTRACK.register(registry),
        }
    }

    pub fn presence(&self) -> Presence {
        self.presence.clone()
    }

    /// `unserved` holds those of the cluster's DNS addresses that have no pod behind them. This
    /// blocks while programs run.
    pub fn reconcile(&mut self, config: &NodeConfig, unserved: &[IpAddr], role: Role) -> Status {
        let mut status = Status::default();
        let owned_before = self.owned;
        // Rules first: an address with neither rules nor a socket would refuse queries.
        let table = self.table(config, role);
        let table = self.note("nftables", table, &mut status);
        let asked = config;
        let config = &self.possible(asked);
        let has_rules = table == Some(Ruleset::new(asked, self.sensor).fingerprint());
        self.note(
            "interface_add",
            add_addresses(config, has_rules),
            &mut status,
        );
        if table.is_none() && matches!(intact_table(), Ok(None)) {
            self.note("interface_add", remove_cluster_ips(asked), &mut status);
        }
        // An agent whose own set-up has failed will not serve, so the older one keeps what it has.
        let taking_over = self.owned != owned_before && status.errors.is_empty();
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
            self.errors.with(["iptables"]).inc();
            status.findings.warnings.push(advice);
        }
        status.findings.warnings.extend(
            config
                .listen
                .iter()
                .filter_map(|&address| firewall::legacy_advice(address)),
        );
        if self.options.remove_nodelocaldns
            && role == Role::Owner
            && status.errors.is_empty()
            && let Err(error) = nodelocaldns::remove_leftovers(&config.listen)
        {
            let warning = format!("what NodeLocal DNSCache left behind stays: {error}");
            status.findings.warnings.push(warning);
        }
        if let Ok(held) = addresses::list() {
            let is_missing = |shared: &SocketAddr| held.iter().all(|&(ip, _)| ip != shared.ip());
            status.left_out = asked.shared().filter(is_missing).collect();
        }
        if role == Role::Owner {
            self.check_service(asked, unserved, &mut status);
        }
        status.fails_open = table.is_some_and(|found| found.fails_open);
        self.check_fail_open(config, unserved, &mut status);
        self.ok.set(status.errors.is_empty().into());
        self.log_news(&status);
        status
    }

    /// Call it after binding all of the addresses, to draw queries to them.
    pub fn welcome(&self, config: &NodeConfig) {
        self.presence.announce(&config.listen);
        self.recall_host_clients(config);
    }

    /// Under the `socket` match, host-network clients would take 5 s to find an agent that has
    /// just bound. This may run a program.
    pub fn recall_host_clients(&self, config: &NodeConfig) {
        if self.sensor == Sensor::Socket
            && let Err(error) = nftables::nft(&Ruleset::new(config, self.sensor).welcome())
        {
            tracing::debug!(%error, "cannot clear the absent addresses");
        }
    }

    /// Without the cluster IPs, if they would be dead whenever the agent is.
    fn possible(&self, config: &NodeConfig) -> NodeConfig {
        let mut possible = config.clone();
        if self.sensor == Sensor::Blind {
            possible
                .listen
                .retain(|&address| config.shared().all(|shared| shared != address));
        }
        possible
    }

    fn note<T>(
        &self,
        kind: &'static str,
        outcome: Result<T, Error>,
        status: &mut Status,
    ) -> Option<T> {
        let errors = self.errors.with([kind]);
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
        if !self.presence.renew()? && !self.lacking.contains(&Sensor::Tag) {
            self.lacking.push(Sensor::Tag);
        }
        let intact = intact_table()?;
        // NodeLocal DNSCache and 0.2.0 tag nothing, and keep their queries until this agent listens.
        let untagged_server = !self.presence.is_bound()
            && !intact.is_some_and(|found| found.needs_tag)
            && sockets::held_by_another(&config.listen).unwrap_or(false);
        self.sensor = choose_sensor(&self.lacking, untagged_server, role);
        let ruleset = Ruleset::new(config, self.sensor);
        let wanted = ruleset.fingerprint();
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
                Err(Error::Program { stderr, .. }) if is_quoted(self.sensor, &stderr) => {
                    let refused = self.sensor;
                    self.lacking.push(refused);
                    return self
                        .table(config, role)
                        .inspect_err(|_| self.lacking.retain(|&sensor| sensor != refused));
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

    fn log_news(&mut self, status: &Status) {
        for error in status
            .errors
            .iter()
            .filter(|error| !self.reported.errors.contains(error))
        {
            tracing::error!("the node's set-up failed, and is retried: {error}");
        }
        for finding in status.findings.all() {
            if self.reported.findings.all().all(|old| old != finding) {
                tracing::warn!("{finding}");
            }
        }
        for proven in &status.proven {
            if !self.reported.proven.contains(proven) {
                tracing::info!("{proven}");
            }
        }
        if status.errors.is_empty()
            && (!self.reported.errors.is_empty() || status.fails_open != self.reported.fails_open)
        {
            tracing::info!(fails_open = status.fails_open, "the node is set up");
        }
        self.reported = status.clone();
    }
}

fn choose_sensor(lacking: &[Sensor], untagged_server: bool, role: Role) -> Sensor {
    let best_first: &[Sensor] = match (untagged_server, role) {
        (false, _) => &[Sensor::Tag, Sensor::Socket],
        // The tag would divert that server's queries, and this agent may never come to serve.
        (true, Role::Standby) => &[Sensor::Socket],
        (true, Role::Owner) => &[Sensor::Socket, Sensor::Tag],
    };
    let mut usable = best_first.iter().filter(|sensor| !lacking.contains(sensor));
    usable.next().copied().unwrap_or(Sensor::Blind)
}

/// The fingerprint of the table that is in place, if no rule of it is missing.
fn intact_table() -> Result<Option<Fingerprint>, Error> {
    let rules = nftables::rules(Family::Inet, TABLE, None)?;
    let found = rules
        .iter()
        .find_map(Rule::mark)
        .and_then(Fingerprint::parse);
    Ok(found.filter(|found| found.rules == rules.len()))
}

fn is_quoted(sensor: Sensor, complaint: &str) -> bool {
    match sensor {
        Sensor::Tag => complaint.contains("meta priority"),
        Sensor::Socket => complaint.contains("socket wildcard"),
        Sensor::Blind => false,
    }
}

/// A cluster IP on `lo` without its rules would cut host-network clients off from kube-proxy.
fn add_addresses(config: &NodeConfig, has_rules: bool) -> Result<(), Error> {
    let held = addresses::list()?;
    let missing = config
        .listen
        .iter()
        .filter(|&&listen| has_rules || config.shared().all(|shared| shared != listen))
        .filter(|listen| !held.iter().any(|&(address, _)| address == listen.ip()));
    // One family's failure must not keep the other from its address.
    let outcomes: Vec<_> = missing.map(|listen| addresses::add(listen.ip())).collect();
    outcomes.into_iter().collect()
}

fn remove_cluster_ips(config: &NodeConfig) -> Result<(), Error> {
    let held = addresses::list()?;
    let mut ours = (config.shared()).filter(|shared| held.contains(&(shared.ip(), true)));
    ours.try_for_each(|shared| addresses::remove(shared.ip()))
}

/// Whether `config` has each address that an agent has put on this node.
pub fn has_every_address_of_the_node(config: &NodeConfig) -> bool {
    let is_wanted = |address| config.listen.iter().any(|listen| listen.ip() == address);
    addresses::list().is_ok_and(|held| {
        held.into_iter()
            .all(|(address, ours)| !ours || is_wanted(address))
    })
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
