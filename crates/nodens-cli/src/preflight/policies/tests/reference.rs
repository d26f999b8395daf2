//! Random NetworkPolicies, against a plain reading of the API's documentation.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;

/// A pod, or with no namespace an address on the node.
#[derive(Clone, Copy)]
struct End {
    namespace: &'static str,
    app: &'static str,
    address: &'static str,
}

const DNS: End = End {
    namespace: "kube-system",
    app: "dns",
    address: "10.244.0.53",
};

type Test<T> = Box<dyn Fn(T) -> bool>;
/// A protocol, a port, and the name that the destination gives that port.
type Port = (&'static str, u16, &'static str);

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A label that is empty is absent.
fn selector(rng: &mut Rng, key: &str, values: &[&'static str]) -> (Value, Test<&'static str>) {
    let (a, b) = (pick(rng, values), pick(rng, values));
    let expression = |operator: &str, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    match rng.u8(..7) {
        0 | 1 => (json!({}), Box::new(|_| true)),
        2 => (
            json!({"matchLabels": {key: a}}),
            Box::new(move |it| it == a),
        ),
        3 => (
            expression("In", &[a, b]),
            Box::new(move |it| it == a || it == b),
        ),
        4 => (expression("NotIn", &[a]), Box::new(move |it| it != a)),
        5 => (expression("Exists", &[]), Box::new(|it| !it.is_empty())),
        _ => (expression("DoesNotExist", &[]), Box::new(str::is_empty)),
    }
}

fn pod_selector(rng: &mut Rng) -> (Value, Test<&'static str>) {
    selector(rng, "app", &["web", "db", "dns"])
}

fn peer(rng: &mut Rng, own: &'static str) -> (Value, Test<End>) {
    let (pods, has_pod) = pod_selector(rng);
    let (namespaces, has_team) = selector(rng, "team", &["ops", "a", "b"]);
    let in_team = move |end: End| {
        NAMESPACES
            .iter()
            .any(|&(name, team)| name == end.namespace && has_team(team))
    };
    let (cidr, prefix) = pick(
        rng,
        &[
            ("0.0.0.0/0", ""),
            ("10.244.0.0/16", "10.244."),
            ("169.254.0.0/16", "169.254."),
        ],
    );
    let (except, excepted) = pick(
        rng,
        &[
            ("192.0.2.0/24", "192.0.2."),
            ("10.244.0.0/24", "10.244.0."),
            ("169.254.20.0/24", "169.254.20."),
        ],
    );
    match rng.u8(..4) {
        0 => (
            json!({"podSelector": pods}),
            Box::new(move |end| end.namespace == own && has_pod(end.app)),
        ),
        1 => (json!({"namespaceSelector": namespaces}), Box::new(in_team)),
        2 => (
            json!({"namespaceSelector": namespaces, "podSelector": pods}),
            Box::new(move |end| in_team(end) && has_pod(end.app)),
        ),
        _ => (
            json!({"ipBlock": {"cidr": cidr, "except": [except]}}),
            Box::new(move |end| {
                end.address.starts_with(prefix) && !end.address.starts_with(excepted)
            }),
        ),
    }
}

fn port(rng: &mut Rng) -> (Value, Test<Port>) {
    let protocol = pick(rng, &["UDP", "TCP"]);
    let (first, last) = pick(
        rng,
        &[(53, 53), (1053, 1053), (1, 100), (53, 2000), (443, 443)],
    );
    let name = pick(rng, &["dns", "dns-tcp"]);
    match rng.u8(..4) {
        0 => (
            json!({"protocol": protocol}),
            Box::new(move |it| it.0 == protocol),
        ),
        1 => (
            json!({"protocol": protocol, "port": name}),
            Box::new(move |it| it.0 == protocol && it.2 == name),
        ),
        _ => (
            json!({"protocol": protocol, "port": first, "endPort": last}),
            Box::new(move |it| it.0 == protocol && (first..=last).contains(&it.1)),
        ),
    }
}

struct Plain {
    namespace: &'static str,
    is_egress: bool,
    selects: Test<&'static str>,
    rules: Vec<(Vec<Test<End>>, Vec<Test<Port>>)>,
}

fn random_policy(rng: &mut Rng, number: usize) -> (Value, Plain) {
    let is_egress = rng.u8(..4) > 0;
    let namespace = if is_egress {
        pick(rng, &["shop", "shop", "blog"])
    } else {
        "kube-system"
    };
    let (selector, selects) = pod_selector(rng);
    let (list, word, peers_key) = if is_egress {
        ("egress", "Egress", "to")
    } else {
        ("ingress", "Ingress", "from")
    };
    let rule = |_| {
        let (peers, has_peer): (Vec<_>, Vec<_>) =
            (0..rng.u8(..3)).map(|_| peer(rng, namespace)).unzip();
        let (ports, has_port): (Vec<_>, Vec<_>) = (0..rng.u8(..3)).map(|_| port(rng)).unzip();
        (
            json!({peers_key: peers, "ports": ports}),
            (has_peer, has_port),
        )
    };
    let (written, rules): (Vec<_>, Vec<_>) = (0..number % 3).map(rule).unzip();
    let spec = json!({"podSelector": selector, "policyTypes": [word], list: written});
    let metadata = json!({"namespace": namespace, "name": format!("p{number}")});
    (
        json!({"kind": "NetworkPolicy", "metadata": metadata, "spec": spec}),
        Plain {
            namespace,
            is_egress,
            selects,
            rules,
        },
    )
}

fn allows(policies: &[Plain], from: End, to: End, port: Port) -> bool {
    [(true, from, to), (false, to, from)]
        .into_iter()
        .all(|(is_egress, subject, peer)| {
            let applies = |it: &&Plain| {
                it.is_egress == is_egress
                    && it.namespace == subject.namespace
                    && (it.selects)(subject.app)
            };
            let own: Vec<_> = policies.iter().filter(applies).collect();
            own.is_empty()
                || own.iter().flat_map(|it| &it.rules).any(|(peers, ports)| {
                    (peers.is_empty() || peers.iter().any(|has| has(peer)))
                        && (ports.is_empty() || ports.iter().any(|has| has(port)))
                })
        })
}

fn expected(policies: &[Plain], pod: End, agent: End, filters_to_node: bool) -> Vec<Change> {
    let mut changes = BTreeSet::new();
    let mut has_dns = false;
    for (protocol, name) in [(Protocol::Udp, "dns"), (Protocol::Tcp, "dns-tcp")] {
        let today = allows(policies, pod, DNS, (protocol.name(), 1053, name));
        let name = if agent.namespace.is_empty() { "" } else { name };
        let then = allows(policies, pod, agent, (protocol.name(), 53, name));
        has_dns |= today;
        changes.extend((today && !then).then_some(Change::Loses(protocol)));
        changes.extend((!today && then).then_some(Change::Gains(protocol)));
    }
    if changes.is_empty() && !has_dns && !filters_to_node && agent.namespace.is_empty() {
        changes.insert(Change::MayGain);
    }
    changes.into_iter().collect()
}

#[test]
fn random_policies_change_what_the_reference_says_and_the_fix_takes_dns_from_nobody() {
    let mut seen = BTreeSet::new();
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let numbers = rng.usize(..3)..rng.usize(3..7);
        let (objects, plain): (Vec<_>, Vec<_>) =
            numbers.map(|n| random_policy(&mut rng, n)).unzip();
        let plugin = pick(&mut rng, &["calico-node", "other"]);
        let survey = cluster(
            plugin,
            objects.iter().map(|it| (KUBERNETES, it.clone())).collect(),
        );
        let on_node = End {
            namespace: "",
            app: "",
            address: "169.254.20.10",
        };
        for (agent, end) in [
            (on_the_node(), on_node),
            (in_a_pod(), End { app: "", ..DNS }),
        ] {
            let check = Check::new(&survey, &agent);
            let fixed = Check::with(&survey, &agent, &check.fix(&agent, &mut Report::new()));
            for (namespace, app, address) in PODS {
                let name = format!("{namespace}/{app}");
                let want = expected(
                    &plain,
                    End {
                        namespace,
                        app,
                        address,
                    },
                    end,
                    plugin != "other",
                );
                assert_eq!(
                    check.changes_of(&name),
                    want,
                    "seed {seed}, {name}: {objects:?}"
                );
                let left = fixed.changes_of(&name);
                assert!(
                    !left.iter().any(|it| LOSES.contains(it)),
                    "seed {seed}, {name}: {left:?}"
                );
                // A twin cannot know whom the DNS pods' own policies turn away.
                let has_ingress = plain.iter().any(|it| !it.is_egress);
                assert!(
                    has_ingress || left.iter().all(|it| want.contains(it)),
                    "seed {seed}, {name}: {left:?}"
                );
                seen.extend(want);
            }
        }
    }
    assert_eq!(seen.len(), 5, "{seen:?}");
}
