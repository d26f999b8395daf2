//! Following the plan until nothing is left to try, and reporting how that went.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use nodens_config::NodeConfig;
use nodens_metrics::{self as metrics, Counter, Family, Gauge, Registry};

use crate::checks::Checks;
use crate::error::Error;
use crate::firewall;
use crate::observed::{Observed, Table};
use crate::plan::{self, Action, Role, Wanted};
use crate::presence::Presence;
use crate::ruleset::{Detection, Fingerprint, TABLE, flush_absent_sets};
use crate::status::Status;
use crate::sys::{self, Extras, Step};

/// For how long another agent's table may stand in the place of this one's.
const TAKEOVER_GRACE: Duration = Duration::from_mins(1);

pub struct Node {
    presence: Presence,
    checks: Checks,
    detection: Detection,
    unsupported: Vec<Detection>,
    /// The table that this agent last made its own.
    owned: Option<Fingerprint>,
    displaced_at: Option<Instant>,
    logged: Status,
    ok: Gauge,
    errors: Family<Counter, 1>,
    loads: Counter,
}

impl Node {
    pub fn new(registry: &mut Registry, config: &NodeConfig) -> Self {
        let presence = Presence::default();
        let node = Self {
            checks: Checks::new(registry, config, presence.clone()),
            presence,
            detection: Detection::Tag,
            unsupported: Vec::new(),
            owned: None,
            displaced_at: None,
            logged: Status::default(),
            ok: metrics::NODE_SETUP_OK.register(registry),
            errors: metrics::NODE_SETUP_ERRORS.register_family(registry),
            loads: metrics::NODE_RULESET_LOADS.register(registry),
        };
        // So that each series starts at 0.
        for kind in ["nftables", "interface_add", "iptables"] {
            node.errors.with([kind]);
        }
        node
    }

    pub fn presence(&self) -> Presence {
        self.presence.clone()
    }

    /// `unserved` holds those of the cluster's DNS addresses that have no pod behind them. This
    /// blocks while programs run.
    pub fn reconcile(&mut self, config: &NodeConfig, unserved: &[IpAddr], role: Role) -> Status {
        let mut status = Status::default();
        let mut wanted = Wanted {
            config,
            role,
            unsupported: self.unsupported.clone(),
            is_listening: self.presence.is_bound(),
            owned: self.owned,
            yields: (self.displaced_at).is_none_or(|at| at.elapsed() < TAKEOVER_GRACE),
        };
        match self.presence.renew() {
            Ok(true) => {}
            Ok(false) => wanted.unsupported.push(Detection::Tag),
            Err(error) => {
                // It cannot draw queries to itself, so it must not take them from another agent.
                wanted.role = Role::Standby;
                self.fail("nftables", &error, &mut status);
            }
        }
        match self.follow_plan(&mut wanted, &mut status) {
            Ok(observed) => {
                self.remember(&observed, &wanted);
                self.checks.run(&observed, &wanted, unserved, &mut status);
            }
            Err(error) => self.fail("interface_add", &error, &mut status),
        }
        self.ok.set(status.errors.is_empty().into());
        status.log_changes_since(&self.logged);
        self.logged = status.clone();
        status
    }

    /// Under the `socket` match, host-network clients would take 5 s to find an agent that has
    /// just bound. This may run a program.
    pub fn recall_host_clients(&self, config: &NodeConfig) {
        if self.detection == Detection::SocketMatch
            && let Err(error) = sys::nft(&flush_absent_sets(config))
        {
            tracing::debug!(%error, "cannot clear the absent addresses");
        }
    }

    /// Returns the node as it then is.
    fn follow_plan(
        &mut self,
        wanted: &mut Wanted<'_>,
        status: &mut Status,
    ) -> Result<Observed, Error> {
        let extras = Extras {
            sockets: !wanted.is_listening || wanted.config.remove_nodelocaldns,
            routes_to: &wanted.config.cluster_dns,
        };
        let known_unsupported = wanted.unsupported.len();
        let mut tried = Vec::new();
        loop {
            match sys::step(extras, &mut tried, |observed| {
                plan::set_up(observed, wanted)
            })? {
                Step::Tried(Action::LoadTable(ruleset), Err(error)) => match &error {
                    Error::Program { stderr, .. } if ruleset.detection.is_quoted_in(stderr) => {
                        wanted.unsupported.push(ruleset.detection);
                    }
                    _ => {
                        // Nothing loads, so the refusals before this one say nothing of the kernel.
                        wanted.unsupported.truncate(known_unsupported);
                        self.fail("nftables", &error, status);
                    }
                },
                Step::Tried(action, Ok(())) => self.note_success(&action, wanted),
                Step::Tried(action, Err(error)) => self.note_failure(&action, &error, status),
                Step::Finished(observed) => {
                    let learnt = &wanted.unsupported[known_unsupported..];
                    self.unsupported.extend(learnt);
                    if let Some(error) = table_error(&observed) {
                        self.fail("nftables", &error, status);
                    }
                    return Ok(observed);
                }
            }
        }
    }

    fn remember(&mut self, observed: &Observed, wanted: &Wanted<'_>) {
        let ruleset = wanted.ruleset(observed);
        self.detection = ruleset.detection;
        if wanted.role == Role::Standby {
            return;
        }
        if observed.intact_table() == Some(ruleset.fingerprint()) {
            self.owned = observed.intact_table();
            self.displaced_at = None;
        } else {
            self.displaced_at.get_or_insert_with(Instant::now);
        }
    }

    fn note_success(&self, action: &Action, wanted: &Wanted<'_>) {
        match action {
            Action::LoadTable(ruleset) => {
                self.loads.inc();
                let repaired = wanted.owned == Some(ruleset.fingerprint());
                tracing::info!(repaired, "loaded the nftables table inet {TABLE}");
            }
            Action::RemoveNodeLocalDns(leftovers) => tracing::info!(
                rules = leftovers.rules.len(),
                link = leftovers.link.is_some(),
                "removed what NodeLocal DNSCache left behind"
            ),
            _ => {}
        }
    }

    /// The agent can serve without the changes to the host's firewall, so those only warn.
    fn note_failure(&self, action: &Action, error: &Error, status: &mut Status) {
        let warning = match action {
            Action::InsertRules(chain, rules) => {
                let program = firewall::program(chain);
                let commands = rules
                    .iter()
                    .map(|rule| format!("{program} {}", rule.command(chain, 0)));
                let commands = commands.collect::<Vec<_>>().join("; ");
                format!(
                    "cannot open the host's firewall ({error}); if it drops DNS, add: {commands}"
                )
            }
            Action::DeleteRules(_) => {
                format!("needless rules stay in the host's firewall: {error}")
            }
            Action::RemoveNodeLocalDns(_) => {
                format!("what NodeLocal DNSCache left behind stays: {error}")
            }
            _ => return self.fail("interface_add", error, status),
        };
        self.errors.with(["iptables"]).inc();
        status.findings.warnings.push(warning);
    }

    fn fail(&self, kind: &'static str, error: &Error, status: &mut Status) {
        self.errors.with([kind]).inc();
        status.errors.push(error.to_string());
    }
}

fn table_error(observed: &Observed) -> Option<Error> {
    match &observed.table {
        Table::Unreadable(cause) => Some(Error::Table(cause.clone())),
        Table::Foreign => Some(Error::Table(format!(
            "the host has a table inet {TABLE} that nodens did not make; give that one another name"
        ))),
        _ => None,
    }
}

/// Whether `config` has each address that an agent has put on this node.
pub fn has_every_address_of_the_node(config: &NodeConfig) -> bool {
    let is_wanted = |ip| config.listen.iter().any(|listen| listen.ip() == ip);
    sys::observe(Extras::default()).is_ok_and(|observed| observed.our_addresses().all(is_wanted))
}

/// Removes all that any agent has set up, and says what that was.
pub fn teardown() -> Result<Vec<String>, Error> {
    let mut removed = Vec::new();
    let mut tried = Vec::new();
    loop {
        match sys::step(Extras::default(), &mut tried, plan::teardown)? {
            Step::Tried(action, outcome) => {
                outcome?;
                removed.push(match action {
                    Action::RemoveAddress(ip) => format!("the address {ip}"),
                    Action::DeleteRules(rules) => {
                        format!("{} rules in the host's firewall", rules.len())
                    }
                    _ => format!("the nftables table inet {TABLE}"),
                });
            }
            Step::Finished(Observed {
                table: Table::Unreadable(cause),
                ..
            }) => return Err(Error::Table(cause)),
            Step::Finished(_) => return Ok(removed),
        }
    }
}
