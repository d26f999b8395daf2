//! Kubernetes' own NetworkPolicy, and its label selectors.

use serde_json::Value;

use super::model::{Dialect, Direction, Field, Match, Policy, Rule};
use crate::objects::{items, text};

/// Under Cilium, an `ipBlock` matches only addresses outside the cluster.
pub(super) fn parse(object: &Value, is_cilium: bool) -> Vec<Policy> {
    let spec = &object["spec"];
    let namespace = text(&object["metadata"]["namespace"]);
    let has = |it: &Direction| items(&spec["policyTypes"]).any(|word| word == it.word());
    let one = |direction: Direction| {
        let peers = if direction == Direction::Egress {
            "to"
        } else {
            "from"
        };
        let rule = |rule: &Value| Rule {
            allows: true,
            condition: Match::any_listed(&rule[peers], |it| peer(it, namespace, is_cilium))
                .and(Match::any_listed(&rule["ports"], port)),
            proxy_rules: Vec::new(),
            source: rule.clone(),
        };
        Policy {
            subject: selector(&spec["podSelector"], &label),
            rules: items(&spec[direction.key()]).map(rule).collect(),
            ..Policy::new(Dialect::Kubernetes, object, spec, direction)
        }
    };
    Direction::BOTH.into_iter().filter(has).map(one).collect()
}

fn label(key: &str, values: Option<Vec<String>>) -> Match {
    test(Field::Label(key.to_owned()), values)
}

/// That the field has one of `values`, or any if there are none.
pub(super) fn test(field: Field, values: Option<Vec<String>>) -> Match {
    match values {
        Some(values) => Match::In(field, values),
        None => Match::Has(field),
    }
}

/// `each` is given a key, and the values of which it must have one.
pub(super) fn selector(
    selector: &Value,
    each: &dyn Fn(&str, Option<Vec<String>>) -> Match,
) -> Match {
    let pairs = selector["matchLabels"].as_object().into_iter().flatten();
    let pairs = pairs.map(|(key, value)| each(key, Some(vec![text(value).to_owned()])));
    let expressions = items(&selector["matchExpressions"]).map(|expression| {
        let key = text(&expression["key"]);
        let values = items(&expression["values"]).map(|value| text(value).to_owned());
        match text(&expression["operator"]) {
            "In" => each(key, Some(values.collect())),
            "NotIn" => each(key, Some(values.collect())).not(),
            "Exists" => each(key, None),
            "DoesNotExist" => each(key, None).not(),
            other => Match::Unknown(format!("the operator {other:?}")),
        }
    });
    Match::All(pairs.chain(expressions).collect())
}

fn peer(peer: &Value, namespace: &str, is_cilium: bool) -> Match {
    let block = &peer["ipBlock"];
    if !block.is_null() {
        let network = Match::network(&block["cidr"], &block["except"]);
        return if is_cilium {
            Match::Outside.and(network)
        } else {
            network
        };
    }
    let namespaces = match &peer["namespaceSelector"] {
        Value::Null => Match::is(Field::Namespace, namespace),
        labels => selector(labels, &|key, values| {
            test(Field::NamespaceLabel(key.to_owned()), values)
        }),
    };
    Match::All(vec![
        Match::Pod,
        namespaces,
        selector(&peer["podSelector"], &label),
    ])
}

fn port(port: &Value) -> Match {
    let protocol = port["protocol"].as_str().unwrap_or("TCP");
    Match::Protocol(protocol.to_owned()).and(ports(&port["port"], &port["endPort"]))
}

/// A number, a range or a name. Cilium and Calico also write numbers as text. None, or 0, is all.
pub(super) fn ports(first: &Value, last: &Value) -> Match {
    let number = |port: &Value| {
        let number = port.as_u64().and_then(|number| number.try_into().ok());
        number.or_else(|| text(port).parse::<u16>().ok())
    };
    match (number(first), text(first)) {
        (None, "") | (Some(0), _) => Match::ALWAYS,
        (Some(first), _) => Match::Ports(first..=number(last).unwrap_or(0).max(first)),
        (None, name) => Match::NamedPort(name.to_owned()),
    }
}

/// The pods and ports behind a Service. `services` are those of the namespace of the DNS pods, and
/// no other Service can lead to those pods or to the agents.
pub(super) fn behind_service(services: &[Value], namespace: &str, name: &str) -> (Match, Match) {
    let is_it =
        |it: &&Value| it["metadata"]["namespace"] == namespace && it["metadata"]["name"] == name;
    let Some(spec) = services.iter().find(is_it).map(|service| &service["spec"]) else {
        return (Match::NEVER, Match::NEVER);
    };
    let labels = serde_json::json!({"matchLabels": spec["selector"]});
    let pods = match spec["selector"] {
        Value::Null => Match::Unknown(format!("the Service {name}, which has no selector")),
        _ => Match::is(Field::Namespace, namespace).and(selector(&labels, &label)),
    };
    let target = |it: &Value| {
        port(&serde_json::json!({"protocol": it["protocol"], "port": it["targetPort"]}))
    };
    (
        pods,
        Match::Any(items(&spec["ports"]).map(target).collect()),
    )
}
