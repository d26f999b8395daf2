//! When the agent may listen, own the node's set-up, and call itself ready.
//!
//! An agent that is not synced takes no queries from an older one. It does take them from the
//! cluster's DNS, since it passes cluster names on to that, and has routes, hosts and aliases besides.
//! One whose domain or set-up is wrong, or that cannot keep the Corefile's rules, takes from neither.
//! Where there is neither, any answers are better than none.
//!
//! A round starts with [`LifecycleEvent::Tick`] and ends with [`Task::Report`]. In between, the main loop
//! carries out each task, and brings back its outcome as the next event.

use std::time::{Duration, Instant};

use nodens_config::NodeConfig;
use nodens_node::{Role, Status};

use super::domain_check::DomainCheck;

/// How often a set-up that is in place is looked at again.
const NODE_INTERVAL: Duration = Duration::from_secs(3);
/// How long an agent that knows no cluster names leaves the cluster IPs to kube-proxy. After that,
/// the DNS pods are likely to be down, and it can at least answer other names.
const CLUSTER_IP_WAIT: Duration = Duration::from_secs(10);
/// How long a new agent that lacks nothing else puts off its readiness until the cluster's DNS has
/// answered. After an install, kube-proxy needs some seconds for the new Service; GKE's takes up to 10.
const CLUSTER_DNS_WAIT: Duration = Duration::from_secs(15);

/// What holds at the start of a round.
#[derive(Clone, Default)]
pub(crate) struct Facts {
    pub synced: bool,
    pub check_domain: bool,
    /// Why the Corefile cannot be kept on this node.
    pub corefile_objection: Option<String>,
    /// Why an older agent should keep the queries.
    pub handover_objection: Option<String>,
    /// Whether an address of the cluster's DNS counts as down.
    pub cluster_dns_is_down: bool,
    /// `None` without `--node-setup`.
    pub node: Option<NodeConfig>,
}

pub(crate) enum LifecycleEvent {
    Tick(Facts),
    /// Whether another agent listens on one of our addresses.
    OlderAgent(bool),
    NodeSetUp(Role, Status),
    Listened {
        /// On at least one address.
        listening: bool,
        problems: Vec<String>,
    },
    AdminTried,
    /// `None` if the cluster's DNS gave no evidence either way.
    DomainChecked(Option<DomainCheck>),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Task {
    LookForOlderAgent,
    SetUpNode(NodeConfig, Role),
    /// On the addresses that the settings give, and on no others.
    Listen,
    StopListening,
    OpenAdminIfFree,
    CheckDomain,
    Report(RoundReport),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct RoundReport {
    pub not_ready_reasons: Vec<String>,
    /// For the log: those that the last round did not have.
    pub new_problems: Vec<String>,
    pub newly_synced: bool,
}

#[derive(Default)]
pub(crate) struct Lifecycle {
    facts: Facts,
    first_tick: Option<Instant>,
    listening: bool,
    domain: DomainCheck,
    last_set_up: Option<SetUp>,
    first_readiness: FirstReadiness,
    logged: Vec<String>,
    round: Round,
}

/// `helm install --wait` returns once the agents are ready, and `nodens status` must then be clean.
/// Later faults of the cluster's DNS leave the agent ready, since it still answers.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum FirstReadiness {
    #[default]
    NotYet,
    AwaitsClusterDns {
        until: Instant,
    },
    Reached,
}

/// What the node was brought to, when, and how that went.
struct SetUp {
    config: NodeConfig,
    role: Role,
    at: Instant,
    status: Status,
}

/// What is forgotten at the next tick.
#[derive(Default)]
struct Round {
    phase: Phase,
    newly_synced: bool,
    older_agent: bool,
    node: Status,
}

#[derive(Clone, Copy, Default)]
enum Phase {
    /// The check of the domain can take seconds, and a node with no DNS must not wait for it.
    #[default]
    BeforeChecks,
    AfterChecks,
}

impl Lifecycle {
    /// A server that replaces a dead one is listening from the start.
    pub(crate) fn new(listening: bool) -> Self {
        Self {
            listening,
            ..Self::default()
        }
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.facts.synced
    }

    pub(crate) fn is_starting(&self) -> bool {
        self.first_readiness != FirstReadiness::Reached
    }

    /// A cluster IP leads to the DNS pods by kube-proxy's own rules. At an install those work before
    /// those for the agent's own Service do, and until it syncs it would fail every cluster name.
    pub(crate) fn may_take_cluster_ips(&self, now: Instant) -> bool {
        self.facts.synced
            || !self.facts.check_domain
            || matches!(self.domain, DomainCheck::Agreed)
            || (self.first_tick).is_some_and(|first| now >= first + CLUSTER_IP_WAIT)
    }

    pub(crate) fn next(&mut self, event: LifecycleEvent, now: Instant) -> Task {
        match event {
            LifecycleEvent::Tick(facts) => {
                self.round = Round {
                    newly_synced: facts.synced && !self.facts.synced,
                    ..Round::default()
                };
                self.facts = facts;
                self.first_tick.get_or_insert(now);
                if self.listening {
                    Task::OpenAdminIfFree
                } else {
                    Task::LookForOlderAgent
                }
            }
            LifecycleEvent::OlderAgent(found) => {
                self.round.older_agent = found;
                self.set_up_node(Role::Standby, now)
            }
            LifecycleEvent::NodeSetUp(role, status) => {
                self.last_set_up = self.facts.node.clone().map(|config| SetUp {
                    config,
                    role,
                    at: now,
                    status: status.clone(),
                });
                self.listen_or_wait(status, now)
            }
            LifecycleEvent::Listened {
                listening,
                problems,
            } => {
                self.listening = listening;
                match self.round.phase {
                    Phase::BeforeChecks => Task::OpenAdminIfFree,
                    Phase::AfterChecks => self.report(problems, now),
                }
            }
            LifecycleEvent::AdminTried if self.domain_check_is_due() => Task::CheckDomain,
            LifecycleEvent::AdminTried | LifecycleEvent::DomainChecked(None) => {
                self.finish_checks(now)
            }
            LifecycleEvent::DomainChecked(Some(found)) => {
                self.domain = found;
                self.finish_checks(now)
            }
        }
    }

    fn domain_check_is_due(&self) -> bool {
        self.facts.check_domain
            && !self.waits_for_sync()
            && !matches!(self.domain, DomainCheck::Agreed)
    }

    fn waits_for_sync(&self) -> bool {
        self.round.older_agent && !self.facts.synced
    }

    fn is_denied(&self) -> bool {
        matches!(self.domain, DomainCheck::Denied(_)) || self.facts.corefile_objection.is_some()
    }

    fn has_no_objection(&self) -> bool {
        !self.is_denied() && self.facts.handover_objection.is_none()
    }

    fn finish_checks(&mut self, now: Instant) -> Task {
        self.round.phase = Phase::AfterChecks;
        let role = if self.facts.synced && self.has_no_objection() {
            Role::Owner
        } else {
            Role::Standby
        };
        self.set_up_node(role, now)
    }

    fn set_up_node(&mut self, role: Role, now: Instant) -> Task {
        let Some(config) = &self.facts.node else {
            return self.listen_or_wait(Status::default(), now);
        };
        let interval = match self.first_readiness {
            FirstReadiness::AwaitsClusterDns { .. } => Duration::ZERO,
            _ => NODE_INTERVAL,
        };
        match &self.last_set_up {
            Some(last)
                if last.config == *config && last.role == role && now < last.at + interval =>
            {
                self.listen_or_wait(last.status.clone(), now)
            }
            _ => Task::SetUpNode(config.clone(), role),
        }
    }

    fn listen_or_wait(&mut self, node: Status, now: Instant) -> Task {
        let another_answers = self.round.older_agent || node.fails_open;
        let serves_well =
            !self.waits_for_sync() && self.has_no_objection() && node.errors.is_empty();
        self.round.node = node;
        match self.round.phase {
            _ if !another_answers => Task::Listen,
            Phase::BeforeChecks => Task::OpenAdminIfFree,
            Phase::AfterChecks if serves_well => Task::Listen,
            Phase::AfterChecks if self.listening && self.is_denied() => Task::StopListening,
            Phase::AfterChecks => self.report(Vec::new(), now),
        }
    }

    fn report(&mut self, mut problems: Vec<String>, now: Instant) -> Task {
        if let DomainCheck::Denied(objection) = &self.domain {
            problems.push(objection.clone());
        }
        problems.extend(self.facts.corefile_objection.clone());
        problems.extend(self.facts.handover_objection.clone());
        let mut new_problems = problems.clone();
        new_problems.retain(|problem| !self.logged.contains(problem));
        self.logged.clone_from(&problems);

        // The node logs its own errors.
        problems.append(&mut self.round.node.errors);
        if !self.listening {
            problems.push("not listening".to_owned());
        } else if !self.facts.synced {
            // The zone can sync before the next round has checked the rest.
            problems.push("not checked against the cluster yet".to_owned());
        }
        if problems.is_empty() && self.awaits_cluster_dns(now) {
            problems.push("the cluster's DNS has not answered yet".to_owned());
        }
        Task::Report(RoundReport {
            not_ready_reasons: problems,
            new_problems,
            newly_synced: self.round.newly_synced,
        })
    }

    fn awaits_cluster_dns(&mut self, now: Instant) -> bool {
        let until = match self.first_readiness {
            FirstReadiness::NotYet => now + CLUSTER_DNS_WAIT,
            FirstReadiness::AwaitsClusterDns { until } => until,
            FirstReadiness::Reached => return false,
        };
        let is_silent = self.round.node.awaits_cluster_dns || self.facts.cluster_dns_is_down;
        self.first_readiness = if is_silent && now < until {
            FirstReadiness::AwaitsClusterDns { until }
        } else {
            FirstReadiness::Reached
        };
        self.is_starting()
    }
}

/// Whether the snapshot is too old to be trusted.
pub(crate) fn is_stale(facts: &Facts, api_outage: Option<Duration>, max_stale: Duration) -> bool {
    facts.synced && api_outage.is_some_and(|outage| outage >= max_stale)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How the world answers. Each word is one thing that holds.
    struct World(&'static str);

    impl World {
        fn has(&self, word: &str) -> bool {
            self.0.split(' ').any(|held| held == word)
        }

        fn facts(&self) -> Facts {
            Facts {
                corefile_objection: None,
                handover_objection: self.has("cut-off").then(|| "no upstream".to_owned()),
                synced: self.has("synced"),
                check_domain: self.0.contains("domain-"),
                cluster_dns_is_down: self.has("dns-down"),
                node: self.has("node").then(|| NodeConfig {
                    listen: vec![([169, 254, 20, 10], 53).into()],
                    cluster_dns: Vec::new(),
                    track_udp: self.has("conntrack"),
                    allow: Vec::new(),
                    cluster_domain: "cluster.local".into(),
                    take_service: None,
                    remove_nodelocaldns: false,
                }),
            }
        }

        fn status(&self) -> Status {
            Status {
                fails_open: self.has("fails-open"),
                awaits_cluster_dns: self.has("unproven"),
                errors: Vec::from_iter(self.has("broken").then(|| "no nft".to_owned())),
                ..Status::default()
            }
        }

        fn listened(&self) -> LifecycleEvent {
            let refused = self.has("bind-fails");
            LifecycleEvent::Listened {
                listening: !refused,
                problems: Vec::from_iter(refused.then(|| "cannot listen".to_owned())),
            }
        }

        fn domain(&self) -> Option<DomainCheck> {
            if self.has("domain-wrong") {
                Some(DomainCheck::Denied("wrong domain".to_owned()))
            } else {
                self.has("domain-right").then_some(DomainCheck::Agreed)
            }
        }

        /// The tasks of one round, and its report.
        fn round(&self, lifecycle: &mut Lifecycle, now: Instant) -> (String, RoundReport) {
            let mut done = Vec::new();
            let mut event = LifecycleEvent::Tick(self.facts());
            loop {
                let (word, outcome) = match lifecycle.next(event, now) {
                    Task::LookForOlderAgent => {
                        ("look", LifecycleEvent::OlderAgent(self.has("older")))
                    }
                    Task::SetUpNode(_, role @ Role::Standby) => {
                        ("standby", LifecycleEvent::NodeSetUp(role, self.status()))
                    }
                    Task::SetUpNode(_, role @ Role::Owner) => {
                        ("own", LifecycleEvent::NodeSetUp(role, self.status()))
                    }
                    Task::Listen => ("listen", self.listened()),
                    Task::StopListening => (
                        "close",
                        LifecycleEvent::Listened {
                            listening: false,
                            problems: Vec::new(),
                        },
                    ),
                    Task::OpenAdminIfFree => ("admin", LifecycleEvent::AdminTried),
                    Task::CheckDomain => ("check", LifecycleEvent::DomainChecked(self.domain())),
                    Task::Report(report) => return (done.join(" "), report),
                };
                done.push(word);
                event = outcome;
            }
        }
    }

    /// Each row: the second, the world, the tasks, and why the agent is then not ready.
    fn expect(story: &[(u64, &'static str, &str, &str)]) {
        let start = Instant::now();
        let mut lifecycle = Lifecycle::default();
        for &(second, world, tasks, reasons) in story {
            let now = start + Duration::from_secs(second);
            let (done, report) = World(world).round(&mut lifecycle, now);
            assert_eq!(done, tasks, "at {second} s, with {world}");
            assert_eq!(report.not_ready_reasons.join("; "), reasons, "with {world}");
        }
    }

    const UNCHECKED: &str = "not checked against the cluster yet";

    #[test]
    #[rustfmt::skip]
    fn a_new_agent_listens_if_it_serves_well_or_nobody_else_answers() {
        for (world, tasks, reasons) in [
            // Nobody else answers: it listens before any check.
            ("", "look listen admin listen", UNCHECKED),
            ("synced", "look listen admin listen", ""),
            ("node", "look standby listen admin listen", UNCHECKED),
            ("node synced broken", "look standby listen admin own listen", "no nft"),
            ("node synced domain-wrong", "look standby listen admin check listen", "wrong domain"),
            ("node synced bind-fails", "look standby listen admin own listen", "cannot listen; not listening"),
            // An older agent answers.
            ("older", "look admin", "not listening"),
            ("older node fails-open domain-right", "look standby admin", "not listening"),
            ("older synced", "look admin listen", ""),
            ("older synced domain-wrong", "look admin check", "wrong domain; not listening"),
            ("older node synced broken", "look standby admin own", "no nft; not listening"),
            ("older node synced cut-off", "look standby admin", "no upstream; not listening"),
            // The cluster's DNS answers.
            ("node fails-open", "look standby admin listen", UNCHECKED),
            ("node fails-open domain-right", "look standby admin check listen", UNCHECKED),
            ("node fails-open domain-silent", "look standby admin check listen", UNCHECKED),
            ("node fails-open domain-wrong", "look standby admin check", "wrong domain; not listening"),
            ("node fails-open broken", "look standby admin", "no nft; not listening"),
            ("node fails-open synced domain-right", "look standby admin check own listen", ""),
            ("node fails-open synced domain-silent", "look standby admin check own listen", ""),
            ("node fails-open synced domain-wrong", "look standby admin check", "wrong domain; not listening"),
            ("node fails-open synced broken", "look standby admin own", "no nft; not listening"),
        ] {
            expect(&[(0, world, tasks, reasons)]);
        }
    }

    #[test]
    #[rustfmt::skip]
    fn a_waiting_agent_steps_in_when_the_other_stops_answering() {
        expect(&[
            (0, "older", "look admin", "not listening"),
            (1, "", "look listen admin listen", UNCHECKED),
        ]);
        expect(&[
            (0, "older node fails-open", "look standby admin", "not listening"),
            (1, "node fails-open", "look admin listen", UNCHECKED),
        ]);
    }

    #[test]
    #[rustfmt::skip]
    fn an_agent_that_learns_its_domain_is_wrong_gives_way_while_the_node_fails_open() {
        expect(&[
            (0, "node fails-open domain-silent", "look standby admin check listen", UNCHECKED),
            (1, "node fails-open domain-wrong", "admin check close", "wrong domain; not listening"),
            (2, "node fails-open synced domain-wrong", "look admin check", "wrong domain; not listening"),
            (3, "node synced domain-silent", "look standby listen admin check listen", "wrong domain"),
        ]);
    }

    #[test]
    #[rustfmt::skip]
    fn the_node_is_set_up_again_every_three_seconds_or_at_a_change() {
        expect(&[
            (0, "node", "look standby listen admin listen", UNCHECKED),
            (1, "node synced", "admin own listen", ""),
            (3, "node synced broken", "admin listen", ""),
            (4, "node synced broken", "admin own listen", "no nft"),
            (5, "node synced", "admin listen", "no nft"),
            (6, "node synced conntrack", "admin own listen", ""),
        ]);
    }

    #[test]
    #[rustfmt::skip]
    fn the_domain_is_checked_until_it_is_agreed_and_silence_changes_nothing() {
        expect(&[
            (0, "older synced domain-wrong", "look admin check", "wrong domain; not listening"),
            (1, "older synced domain-silent", "look admin check", "wrong domain; not listening"),
            (2, "older synced domain-right", "look admin check listen", ""),
            (3, "older synced domain-wrong", "admin listen", ""),
        ]);
    }

    #[test]
    #[rustfmt::skip]
    fn the_first_readiness_waits_for_the_clusters_dns_but_not_for_ever() {
        const WAITING: &str = "the cluster's DNS has not answered yet";
        expect(&[
            (0, "node synced unproven", "look standby listen admin own listen", WAITING),
            (1, "node synced fails-open dns-down", "admin own listen", WAITING),
            (2, "node synced fails-open", "admin own listen", ""),
            (5, "node synced unproven dns-down", "admin own listen", ""),
        ]);
        expect(&[
            (0, "node unproven", "look standby listen admin listen", UNCHECKED),
            (20, "node synced unproven", "admin own listen", WAITING),
            (34, "node synced unproven", "admin own listen", WAITING),
            (35, "node synced unproven", "admin own listen", ""),
        ]);
    }

    #[test]
    fn a_problem_and_the_first_sync_are_logged_once() {
        let mut lifecycle = Lifecycle::default();
        for (world, new_problems, newly_synced) in [
            ("bind-fails", "cannot listen", false),
            ("bind-fails synced domain-wrong", "wrong domain", true),
            ("bind-fails synced domain-wrong", "", false),
            ("node broken synced domain-right", "", false),
            ("bind-fails synced", "cannot listen", false),
        ] {
            let (_, report) = World(world).round(&mut lifecycle, Instant::now());
            assert_eq!(report.new_problems.join("; "), new_problems, "{world}");
            assert_eq!(report.newly_synced, newly_synced, "{world}");
        }
    }

    #[test]
    fn the_snapshot_is_stale_after_max_stale_without_the_api() {
        let max_stale = Duration::from_secs(10);
        for (world, outage, expected) in [
            ("synced", None, false),
            ("synced", Some(9), false),
            ("synced", Some(10), true),
            ("", Some(10), false),
        ] {
            let outage = outage.map(Duration::from_secs);
            let is_stale = is_stale(&World(world).facts(), outage, max_stale);
            assert_eq!(is_stale, expected, "{world}, {outage:?}");
        }
    }

    #[test]
    fn a_cluster_ip_is_taken_once_cluster_names_can_be_answered_or_nobody_else_answers() {
        let start = Instant::now();
        for (world, found, seconds, expected) in [
            ("node domain-", None, 9, false),
            ("node domain-", None, 10, true),
            ("node domain-", Some(DomainCheck::Agreed), 0, true),
            ("node domain- synced", None, 0, true),
            ("node", None, 0, true),
        ] {
            let mut lifecycle = Lifecycle::default();
            lifecycle.next(LifecycleEvent::Tick(World(world).facts()), start);
            lifecycle.next(LifecycleEvent::DomainChecked(found), start);
            let now = start + Duration::from_secs(seconds);
            assert_eq!(lifecycle.may_take_cluster_ips(now), expected, "{world}");
        }
    }
}
