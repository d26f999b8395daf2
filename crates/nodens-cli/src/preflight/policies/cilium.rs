//! CiliumNetworkPolicy and CiliumClusterwideNetworkPolicy.

use serde_json::Value;

use super::kubernetes::{self, behind_service, ports, test};
use super::model::{Dialect, Direction, Field, Match, Policy, Rule};
use crate::objects::{items, text};

pub(super) const NAMESPACE: &str = "io.kubernetes.pod.namespace";
const NAMESPACE_LABELS: &str = "io.cilium.k8s.namespace.labels.";

pub(super) fn parse(object: &Value, services: &[Value]) -> Vec<Policy> {
    let specs = std::iter::once(&object["spec"]).chain(items(&object["specs"]));
    let mut policies = Vec::new();
    for spec in specs {
        for (direction, allows) in Direction::BOTH
            .into_iter()
            .flat_map(|it| [(it, true), (it, false)])
        {
            let rules = &spec[list_key(direction, allows)];
            if items(rules).len() == 0 {
                continue;
            }
            let policy = Policy::new(Dialect::Cilium, object, spec, direction);
            let namespace = policy.namespace.as_deref();
            let rule = |it: &Value| rule(it, allows, namespace, services);
            policies.push(Policy {
                order: if allows {
                    policy.order
                } else {
                    f64::NEG_INFINITY
                },
                subject: subject(spec),
                isolates: spec["enableDefaultDeny"][direction.key()] != false,
                rules: items(rules).map(rule).collect(),
                ..policy
            });
        }
    }
    policies
}

pub(super) fn list_key(direction: Direction, allows: bool) -> String {
    format!("{}{}", direction.key(), if allows { "" } else { "Deny" })
}

fn subject(spec: &Value) -> Match {
    Match::fields(spec, |key, value| match key {
        "endpointSelector" => Some(selector(value)),
        "ingress" | "ingressDeny" | "egress" | "egressDeny" | "enableDefaultDeny" | "labels"
        | "description" | "log" => Some(Match::ALWAYS),
        _ => None,
    })
}

fn without_source(key: &str) -> &str {
    let bare = key.strip_prefix("k8s:").or(key.strip_prefix("any:"));
    bare.unwrap_or(key)
}

fn selector(selector: &Value) -> Match {
    kubernetes::selector(selector, &|key, values| match without_source(key) {
        NAMESPACE => test(Field::Namespace, values),
        "io.cilium.k8s.policy.serviceaccount" => test(Field::ServiceAccount, values),
        key => match key.strip_prefix(NAMESPACE_LABELS) {
            Some(key) => test(Field::NamespaceLabel(key.to_owned()), values),
            None if key.starts_with("reserved:") => Match::NEVER,
            None if key.contains(':') || key.starts_with("io.cilium.") => {
                Match::Unknown(format!("the label {key}"))
            }
            None => test(Field::Label(key.to_owned()), values),
        },
    })
}

/// In a namespace's policy, it means the pods of that namespace unless it speaks of namespaces.
fn endpoints(labels: &Value, namespace: Option<&str>) -> Match {
    let keys = labels["matchLabels"].as_object().into_iter().flatten();
    let keys = keys.map(|(key, _)| key.as_str());
    let keys = keys.chain(items(&labels["matchExpressions"]).map(|it| text(&it["key"])));
    let keys: Vec<_> = keys.map(without_source).collect();
    if let Some(key) = keys.iter().find(|key| key.starts_with("reserved:")) {
        return Match::Unknown(format!("the label {key}"));
    }
    let names_one = keys
        .iter()
        .any(|key| *key == NAMESPACE || key.starts_with(NAMESPACE_LABELS));
    let scope = match namespace {
        Some(namespace) if !names_one => Match::is(Field::Namespace, namespace),
        _ => Match::Pod,
    };
    scope.and(selector(labels))
}

fn entity(name: &Value) -> Match {
    let node = || Match::Any(vec![Match::OwnNode, Match::OtherNode]);
    match text(name) {
        "all" => Match::ALWAYS,
        "cluster" => Match::Outside.not(),
        "host" => Match::OwnNode,
        "remote-node" => Match::OtherNode,
        "world" => Match::Outside,
        "world-ipv4" => Match::Outside.and(Match::Ipv4),
        "world-ipv6" => Match::Outside.and(Match::Ipv4.not()),
        "none" | "health" | "init" | "ingress" | "unmanaged" => Match::NEVER,
        // It is a node on those where the API server runs.
        "kube-apiserver" => node().and(Match::Unknown("the entity kube-apiserver".to_owned())),
        other => Match::Unknown(format!("the entity {other:?}")),
    }
}

fn rule(rule: &Value, allows: bool, namespace: Option<&str>, services: &[Value]) -> Rule {
    let outside = |cidr: &Value, except: &Value| Match::Outside.and(Match::network(cidr, except));
    let service = |it: &Value| match &it["k8sService"] {
        Value::Null => Match::Unknown("a selector of Services".to_owned()),
        named => {
            let namespace = named["namespace"]
                .as_str()
                .or(namespace)
                .unwrap_or_default();
            behind_service(services, namespace, text(&named["serviceName"])).0
        }
    };
    let condition = Match::fields(rule, |key, list| {
        let any = |each: &dyn Fn(&Value) -> Match| Match::Any(items(list).map(each).collect());
        Some(
            match key.trim_start_matches("to").trim_start_matches("from") {
                "Endpoints" => any(&|it| endpoints(it, namespace)),
                "Entities" => any(&entity),
                "CIDR" => any(&|it| outside(it, &Value::Null)),
                "CIDRSet" => any(&|it| outside(&it["cidr"], &it["except"])),
                "Services" => any(&service),
                "FQDNs" | "Groups" => {
                    Match::Outside.and(Match::Unknown(format!("the field {key}")))
                }
                "Ports" => Match::any_listed(list, |it| Match::any_listed(&it["ports"], port)),
                "icmps" => Match::NEVER,
                _ => return None,
            },
        )
    });
    // A rule with no field only turns the default deny on.
    let is_empty = rule.as_object().is_none_or(serde_json::Map::is_empty);
    let proxy_rules = items(&rule["toPorts"]).flat_map(|it| items(&it["rules"]["dns"]));
    Rule {
        allows,
        condition: if is_empty { Match::NEVER } else { condition },
        proxy_rules: proxy_rules.map(Value::to_string).collect(),
        source: rule.clone(),
    }
}

fn port(port: &Value) -> Match {
    let protocol = match text(&port["protocol"]) {
        "" | "ANY" => Match::ALWAYS,
        name => Match::Protocol(name.to_ascii_uppercase()),
    };
    protocol.and(ports(&port["port"], &port["endPort"]))
}
