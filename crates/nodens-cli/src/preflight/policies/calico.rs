//! Calico's NetworkPolicy and GlobalNetworkPolicy, in the tier `default`.

mod selector;

use serde_json::Value;

use super::kubernetes::{behind_service, ports};
use super::model::{Dialect, Direction, Field, Match, Policy, Rule};
use crate::objects::{items, text};

pub(super) fn parse(object: &Value, services: &[Value]) -> Vec<Policy> {
    let spec = &object["spec"];
    let has_rules = |it: Direction| items(&spec[it.key()]).len() > 0;
    let applies = |it: &Direction| match items(&spec["types"]).len() {
        0 => has_rules(*it) || *it == Direction::Ingress && !has_rules(Direction::Egress),
        _ => items(&spec["types"]).any(|word| word == it.word()),
    };
    let one = |direction: Direction| {
        let policy = Policy::new(Dialect::Calico, object, spec, direction);
        let rules = items(&spec[direction.key()]).filter(|rule| rule["action"] != "Log");
        let rule = |it| rule(it, direction, policy.namespace.as_deref(), services);
        Policy {
            order: spec["order"].as_f64().unwrap_or(f64::INFINITY),
            subject: subject(spec),
            rules: rules.map(rule).collect(),
            ..policy
        }
    };
    Direction::BOTH
        .into_iter()
        .filter(applies)
        .map(one)
        .collect()
}

fn subject(spec: &Value) -> Match {
    Match::fields(spec, |key, value| match key {
        "selector" => Some(pods(value)),
        "namespaceSelector" => Some(namespaces(value)),
        "serviceAccountSelector" => Some(service_accounts(value)),
        "tier" if !matches!(text(value), "" | "default") => {
            Some(Match::Unknown(format!("the tier {value}")))
        }
        "doNotTrack" | "preDNAT" | "applyOnForward" if *value == true => None,
        "doNotTrack" | "preDNAT" | "applyOnForward" | "tier" | "order" | "types" | "ingress"
        | "egress" | "performanceHints" => Some(Match::ALWAYS),
        _ => None,
    })
}

fn pods(expression: &Value) -> Match {
    selector::parse(text(expression), &|key| match key {
        "projectcalico.org/namespace" => Some(Field::Namespace),
        "projectcalico.org/serviceaccount" => Some(Field::ServiceAccount),
        key if key.starts_with("projectcalico.org/") || key.starts_with("pcsa.") => None,
        key => Some(match key.strip_prefix("pcns.") {
            Some("projectcalico.org/name") => Field::Namespace,
            Some(key) => Field::NamespaceLabel(key.to_owned()),
            None => Field::Label(key.to_owned()),
        }),
    })
}

fn namespaces(expression: &Value) -> Match {
    selector::parse(text(expression), &|key| match key {
        "projectcalico.org/name" => Some(Field::Namespace),
        key => Some(Field::NamespaceLabel(key.to_owned())),
    })
}

/// Their labels are not read.
fn service_accounts(expression: &Value) -> Match {
    selector::parse(text(expression), &|key| {
        (key == "projectcalico.org/name").then_some(Field::ServiceAccount)
    })
}

fn rule(rule: &Value, direction: Direction, namespace: Option<&str>, services: &[Value]) -> Rule {
    let protocol = |value: &Value| {
        Match::Protocol(match value.to_string().trim_matches('"') {
            "6" => "TCP".to_owned(),
            "17" => "UDP".to_owned(),
            name => name.to_ascii_uppercase(),
        })
    };
    let condition = Match::fields(rule, |key, value| match (key, direction) {
        ("action" | "metadata", _) => Some(Match::ALWAYS),
        ("protocol", _) => Some(protocol(value)),
        ("notProtocol", _) => Some(protocol(value).not()),
        ("ipVersion", _) => Some(if *value == 4 {
            Match::Ipv4
        } else {
            Match::Ipv4.not()
        }),
        ("icmp" | "notICMP", _) => Some(Match::NEVER),
        ("source", Direction::Ingress)
            if value["ports"].is_null() && value["services"].is_null() =>
        {
            Some(peer(value, namespace, services))
        }
        ("destination", Direction::Egress) => Some(peer(value, namespace, services)),
        ("destination", Direction::Ingress) => Some(Match::fields(value, port_field)),
        ("source", _) => Some(Match::fields(value, |_, _| None)),
        _ => None,
    });
    Rule {
        // After the last tier, Pass leads to the namespace's profile, which allows everything.
        allows: rule["action"] != "Deny",
        condition,
        proxy_rules: Vec::new(),
        source: rule.clone(),
    }
}

fn port_field(key: &str, list: &Value) -> Option<Match> {
    let port = |port: &Value| match text(port).split_once(':') {
        Some((first, last)) => ports(&first.into(), &last.into()),
        None => ports(port, &Value::Null),
    };
    match key {
        "ports" => Some(Match::any_listed(list, port)),
        "notPorts" => Some(Match::Any(items(list).map(port).collect()).not()),
        _ => None,
    }
}

fn peer(peer: &Value, namespace: Option<&str>, services: &[Value]) -> Match {
    let network = |cidr: &Value| Match::network(cidr, &Value::Null);
    // A namespace's policy selects within that namespace, unless it says otherwise.
    let scope = || match namespace {
        Some(namespace) if text(&peer["namespaceSelector"]).is_empty() => {
            Match::is(Field::Namespace, namespace)
        }
        _ => Match::Pod,
    };
    Match::fields(peer, |key, value| match key {
        _ if *value == "" => Some(Match::ALWAYS),
        "nets" => Some(Match::any_listed(value, network)),
        "notNets" => Some(Match::Any(items(value).map(network).collect()).not()),
        "selector" => Some(scope().and(pods(value))),
        "notSelector" => Some(scope().and(pods(value)).not()),
        "namespaceSelector" => Some(Match::Pod.and(namespaces(value))),
        "serviceAccounts" => {
            let name = |name: &Value| Match::is(Field::ServiceAccount, text(name));
            let accounts = Match::any_listed(&value["names"], name);
            Some(Match::All(vec![
                scope(),
                accounts,
                service_accounts(&value["selector"]),
            ]))
        }
        "services" => {
            let namespace = value["namespace"].as_str().or(namespace)?;
            let (pods, ports) = behind_service(services, namespace, text(&value["name"]));
            Some(pods.and(ports))
        }
        "domains" => Some(Match::Outside.and(Match::Unknown("the field domains".to_owned()))),
        _ => port_field(key, value),
    })
}
