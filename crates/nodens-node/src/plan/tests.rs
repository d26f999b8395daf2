//! Plans, followed on a model of a node.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use super::*;
use crate::observed::End::{Destination, Source};
use crate::observed::{ADDRESS_METRIC, Address, End, Family, Hook, LOOPBACK, Link, Protocol, Term};

const LOCAL: &str = "169.254.20.10";
const CLUSTER_IP: &str = "10.96.0.10";
/// An address of an agent with other settings.
const OTHER: &str = "169.254.25.10";
const LINK: u32 = 7;
const NOTRACK_COMMENT: &str = "NodeLocal DNS Cache: skip conntrack";
const ACCEPT_COMMENT: &str = "NodeLocal DNS Cache: allow DNS traffic";

fn at(ip: &str) -> SocketAddr {
    SocketAddr::new(ip.parse().unwrap(), 53)
}

fn config(listen: &[&str]) -> NodeConfig {
    NodeConfig {
        listen: listen.iter().copied().map(at).collect(),
        cluster_dns: vec![at("10.96.0.11").ip()],
        track_udp: false,
        allow: Vec::new(),
        cluster_domain: "cluster.local".into(),
        take_service: None,
        remove_nodelocaldns: false,
    }
}

fn our_address(ip: IpAddr) -> Address {
    Address {
        has_host_scope: false,
        link: LOOPBACK,
        ip,
        is_single: true,
        metric: Some(ADDRESS_METRIC),
    }
}

fn chain(family: Family, table: &str, name: &str, hook: Hook) -> ChainId {
    ChainId {
        family,
        table: table.into(),
        name: name.into(),
        hook,
    }
}

fn input() -> ChainId {
    chain(Family::Ip, "filter", "INPUT", Hook::Input)
}

fn raw() -> ChainId {
    chain(Family::Ip, "raw", "PREROUTING", Hook::Prerouting)
}

/// As iptables writes `-p udp -d IP --dport 53`, followed by `rest`.
fn port_rule(end: End, ip: &str, rest: &[Term]) -> BTreeSet<Term> {
    let matches = [
        Term::Protocol(Protocol::Udp),
        Term::Address(end, at(ip).ip()),
        Term::Port(end, 53),
        Term::Counter,
    ];
    matches.into_iter().chain(rest.iter().cloned()).collect()
}

fn comment(text: &str) -> Term {
    Term::Comment(text.into())
}

#[derive(Default)]
struct Model {
    node: Observed,
    handles: u64,
}

impl Model {
    fn insert(&mut self, id: &ChainId, terms: BTreeSet<Term>) -> Rule {
        self.handles += 1;
        let rule = Rule {
            chain: id.clone(),
            handle: self.handles,
            terms,
        };
        self.chain(id).rules.insert(0, rule.clone());
        rule
    }

    fn chain(&mut self, id: &ChainId) -> &mut Chain {
        let chains = &mut self.node.chains;
        if chains.iter().all(|chain| chain.id != *id) {
            chains.push(Chain {
                id: id.clone(),
                drops_by_policy: true,
                rules: Vec::new(),
            });
        }
        chains.iter_mut().find(|chain| chain.id == *id).unwrap()
    }

    fn delete(&mut self, rules: &[Rule]) {
        for rule in rules {
            (self.chain(&rule.chain).rules).retain(|held| held.handle != rule.handle);
        }
    }

    fn apply(&mut self, action: &Action) {
        match action {
            Action::LoadTable(ruleset) => self.node.table = Table::Intact(ruleset.fingerprint()),
            Action::DeleteTable => self.node.table = Table::Absent,
            Action::AddAddress(ip) => self.node.addresses.push(our_address(*ip)),
            Action::RemoveAddress(ip) => (self.node.addresses)
                .retain(|held| !(held.link == LOOPBACK && held.ip == *ip && held.is_single)),
            Action::InsertRules(id, rules) => {
                for rule in rules {
                    self.insert(id, rule.terms(id));
                }
            }
            Action::DeleteRules(rules) => self.delete(rules),
            Action::RemoveNodeLocalDns(Leftovers { rules, link }) => {
                self.delete(rules);
                self.node
                    .nodelocaldns_link
                    .take_if(|held| Some(held.index) == *link);
                self.node.addresses.retain(|held| Some(held.link) != *link);
            }
        }
    }

    /// Returns what was tried. An action fails if its description starts with one of `failing`.
    fn follow(&mut self, failing: &[&str], plan: impl Fn(&Observed) -> Vec<Action>) -> String {
        let mut tried = Vec::new();
        while let Some(action) = plan(&self.node)
            .into_iter()
            .find(|action| !tried.contains(action))
        {
            if !failing
                .iter()
                .any(|word| describe(&action).starts_with(word))
            {
                self.apply(&action);
            }
            tried.push(action);
            assert!(tried.len() < 50, "{tried:#?}");
        }
        tried.iter().map(describe).collect::<Vec<_>>().join(", ")
    }
}

fn describe(action: &Action) -> String {
    match action {
        Action::LoadTable(ruleset) => format!("load {:?}", ruleset.detection),
        Action::DeleteTable => "delete table".into(),
        Action::AddAddress(ip) => format!("add {ip}"),
        Action::RemoveAddress(ip) => format!("remove {ip}"),
        Action::InsertRules(_, rules) => format!("insert {}", rules.len()),
        Action::DeleteRules(rules) => format!("delete {}", rules.len()),
        Action::RemoveNodeLocalDns(left) => format!("clean {} {:?}", left.rules.len(), left.link),
    }
}

fn owner(config: &NodeConfig) -> Wanted<'_> {
    Wanted {
        config,
        role: Role::Owner,
        unsupported: Vec::new(),
        is_listening: false,
        owned: None,
        yields: true,
    }
}

/// What an agent for `LOCAL` and `CLUSTER_IP` tries. Each word of `story` is one thing that holds.
fn tried(story: &str) -> String {
    let mut ours = config(&[LOCAL, CLUSTER_IP]);
    ours.remove_nodelocaldns = story.contains("cleaning");
    let mut wanted = owner(&ours);
    let mut model = Model::default();
    let mut failing = Vec::new();
    model.chain(&input());
    for word in story.split_whitespace() {
        match word {
            "set-up" => drop(model.follow(&[], |node| set_up(node, &wanted))),
            "other-agent" => {
                let other = config(&[OTHER]);
                model.follow(&[], |node| set_up(node, &owner(&other)));
            }
            "other-address" => model.node.addresses.push(our_address(at(OTHER).ip())),
            "owned" => wanted.owned = Some(wanted.ruleset(&model.node).fingerprint()),
            "grace-over" => wanted.yields = false,
            "standby" => wanted.role = Role::Standby,
            "listening" => wanted.is_listening = true,
            "no-tag" => wanted.unsupported.push(Detection::Tag),
            "no-socket-match" => wanted.unsupported.push(Detection::SocketMatch),
            "flushed" => model.node.table = Table::Damaged,
            "foreign-table" => model.node.table = Table::Foreign,
            "unreadable" => model.node.table = Table::Unreadable(String::new()),
            "rule-lost" => drop(model.chain(&input()).rules.pop()),
            "rule-twice" => {
                let terms = model.chain(&input()).rules[0].terms.clone();
                model.insert(&input(), terms);
            }
            "unrecognised" => {
                for _ in 0..MAX_COMMENTED_RULES {
                    model.insert(
                        &input(),
                        [Term::Other, comment("nodens:169.254.20.10:53")].into(),
                    );
                }
            }
            "server" => model.node.other_sockets.push(at(LOCAL)),
            "other-server" => model.node.other_sockets.push(at(OTHER)),
            "leftovers" => {
                model.node.nodelocaldns_link = Some(Link {
                    index: LINK,
                    kind: "dummy".into(),
                });
                model.node.addresses.push(Address {
                    link: LINK,
                    metric: None,
                    ..our_address(at(OTHER).ip())
                });
                model.insert(&raw(), port_rule(Destination, OTHER, &[Term::Notrack]));
                model.insert(
                    &input(),
                    port_rule(Destination, OTHER, &[Term::Accept, comment(ACCEPT_COMMENT)]),
                );
            }
            "cleaning" => {}
            "teardown" => return model.follow(&[], teardown),
            _ => failing.push(word.strip_suffix("-fails").expect("a known word")),
        }
    }
    model.follow(&failing, |node| set_up(node, &wanted))
}

#[test]
#[rustfmt::skip]
fn each_state_of_the_node_gets_its_actions_in_order() {
    for (story, expected) in [
        // A new node.
        ("", "load Tag, add 169.254.20.10, add 10.96.0.10, insert 8"),
        ("standby", "load Tag, add 169.254.20.10, add 10.96.0.10, insert 8"),
        ("no-tag", "load SocketMatch, add 169.254.20.10, add 10.96.0.10, insert 8"),
        ("no-tag no-socket-match", "load None, add 169.254.20.10, insert 4"),
        ("load-fails", "load Tag, add 169.254.20.10, insert 8"),
        ("add-fails", "load Tag, add 169.254.20.10, add 10.96.0.10, insert 8"),
        ("foreign-table", "add 169.254.20.10, insert 8"),
        // Repairs.
        ("set-up", ""),
        ("set-up flushed", "load Tag"),
        ("set-up flushed load-fails", "load Tag, remove 10.96.0.10"),
        ("set-up foreign-table", "remove 10.96.0.10"),
        ("set-up unreadable", ""),
        ("set-up rule-lost", "insert 1"),
        ("set-up rule-twice", "delete 1"),
        ("set-up rule-lost unrecognised", ""),
        // Beside another agent.
        ("other-agent standby", "add 169.254.20.10, insert 8"),
        ("other-agent", "load Tag, add 169.254.20.10, add 10.96.0.10, insert 8, remove 169.254.25.10, delete 4"),
        ("other-agent load-fails", "load Tag, add 169.254.20.10, insert 8"),
        ("other-agent add-fails", "load Tag, add 169.254.20.10, add 10.96.0.10, insert 8"),
        ("other-agent owned", "add 169.254.20.10, insert 8"),
        ("other-agent owned grace-over", "load Tag, add 169.254.20.10, add 10.96.0.10, insert 8"),
        ("set-up owned other-address", ""),
        // Beside a server that does not tag.
        ("server standby", "load SocketMatch, add 169.254.20.10, add 10.96.0.10, insert 8"),
        ("server standby no-socket-match", "load None, add 169.254.20.10, insert 4"),
        ("server no-socket-match", "load Tag, add 169.254.20.10, add 10.96.0.10, insert 8"),
        ("server set-up listening", "load Tag"),
        ("set-up server", ""),
        // After NodeLocal DNSCache.
        ("set-up leftovers", ""),
        ("set-up leftovers cleaning", "clean 2 Some(7)"),
        ("set-up leftovers cleaning standby", ""),
        ("set-up leftovers cleaning server", ""),
        ("set-up leftovers cleaning other-server", ""),
        // Teardown.
        ("teardown", ""),
        ("set-up teardown", "remove 169.254.20.10, remove 10.96.0.10, delete table, delete 8"),
        ("flushed teardown", "delete table"),
        ("foreign-table leftovers teardown", ""),
    ] {
        assert_eq!(tried(story), expected, "{story}");
    }
}

/// Rules that nodens or NodeLocal DNSCache wrote.
fn known_rules() -> Vec<(ChainId, BTreeSet<Term>)> {
    let inet = chain(Family::Inet, "host", "out", Hook::Output);
    let raw_output = chain(Family::Ip, "raw", "OUTPUT", Hook::Output);
    let mut rules = Vec::new();
    for ip in [LOCAL, OTHER] {
        for id in [input(), inet.clone()] {
            let ours = AcceptRule::all(&id, at(ip));
            rules.extend(ours.iter().map(|rule| (id.clone(), rule.terms(&id))));
        }
        rules.extend([
            (raw(), port_rule(Destination, ip, &[Term::Notrack])),
            (
                raw_output.clone(),
                port_rule(Source, ip, &[Term::Notrack, comment(NOTRACK_COMMENT)]),
            ),
            (
                input(),
                port_rule(Destination, ip, &[Term::Accept, comment(ACCEPT_COMMENT)]),
            ),
        ]);
    }
    rules
}

/// A known rule with one change, which makes it the operator's.
fn lookalike() -> impl Strategy<Value = (ChainId, BTreeSet<Term>)> {
    let stranger = at("192.0.2.1").ip();
    let additions = vec![
        Term::Other,
        Term::Address(Source, stranger),
        Term::Address(Destination, stranger),
        Term::Port(Source, 9253),
        Term::Port(Destination, 9253),
        Term::Family(Family::Ip6),
        comment("nodens: allow Prometheus"),
        comment("kube-system/nodens:169.254.20.10:53"),
        comment("NodeLocal DNS Cache: mine"),
    ];
    (select(known_rules()), select(additions), 0..8_usize).prop_map(
        |((mut id, mut terms), added, change)| {
            let without = |terms: &mut BTreeSet<Term>, is_gone: fn(&Term) -> bool| {
                terms.retain(|term| !is_gone(term));
            };
            match change {
                0 => without(&mut terms, |term| matches!(term, Term::Address(..))),
                1 => without(&mut terms, |term| matches!(term, Term::Port(..))),
                2 => without(&mut terms, |term| matches!(term, Term::Protocol(_))),
                3 => without(&mut terms, |term| {
                    matches!(term, Term::Accept | Term::Notrack)
                }),
                4 => id = chain(Family::Ip6, &id.table, &id.name, id.hook),
                5 if matches!(added, Term::Comment(_) | Term::Port(..)) => {
                    terms.retain(|term| {
                        std::mem::discriminant(term) != std::mem::discriminant(&added)
                    });
                    terms.insert(added);
                }
                _ => drop(terms.insert(added)),
            }
            (id, terms)
        },
    )
}

fn foreign_addresses() -> Vec<Address> {
    let addresses = [LOCAL, CLUSTER_IP, OTHER].map(|ip| {
        let ours = our_address(at(ip).ip());
        [
            Address {
                metric: None,
                ..ours
            },
            Address {
                is_single: false,
                ..ours
            },
            Address { link: 2, ..ours },
        ]
    });
    addresses.concat()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(18),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_set_up_repair_or_teardown_touches_what_is_not_ours(
        known in prop::collection::vec(select(known_rules()), 0..8),
        lookalikes in prop::collection::vec(lookalike(), 1..8),
        addresses in subsequence(foreign_addresses(), 0..4),
        (has_foreign_table, is_dummy) in (prop::bool::weighted(0.2), any::<bool>()),
        rounds in prop::collection::vec((
            subsequence(vec![LOCAL, OTHER, CLUSTER_IP], 0..=3),
            subsequence(vec!["load", "add", "remove", "insert", "delete"], 0..2),
            any::<[bool; 3]>(),
        ), 1..5),
    ) {
        let mut model = Model::default();
        for (id, terms) in known {
            model.insert(&id, terms);
        }
        let foreign: Vec<_> = lookalikes.into_iter().map(|(id, terms)| model.insert(&id, terms)).collect();
        model.node.addresses.clone_from(&addresses);
        model.node.nodelocaldns_link = Some(Link { index: LINK, kind: if is_dummy { "dummy" } else { "bridge" }.into() });
        if has_foreign_table {
            model.node.table = Table::Foreign;
        }
        for (listen, failing, [is_standby, cleans, is_flushed]) in rounds {
            if is_flushed && model.node.intact_table().is_some() {
                model.node.table = Table::Damaged;
            }
            let config = NodeConfig { remove_nodelocaldns: cleans, ..config(&listen) };
            let role = if is_standby { Role::Standby } else { Role::Owner };
            if listen.is_empty() {
                model.follow(&failing, teardown);
            } else {
                model.follow(&failing, |node| set_up(node, &Wanted { role, ..owner(&config) }));
            }
        }
        model.follow(&[], teardown);

        let node = model.node;
        for rule in &foreign {
            prop_assert!(node.rules().any(|held| held == rule), "{rule:?}");
        }
        prop_assert_eq!(&node.addresses, &addresses);
        prop_assert_eq!(&node.table, if has_foreign_table { &Table::Foreign } else { &Table::Absent });
        prop_assert!(is_dummy || node.nodelocaldns_link.is_some());
    }
}
