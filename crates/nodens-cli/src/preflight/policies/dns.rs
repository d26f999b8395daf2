//! Where network policies and the agents' own DNS policies meet.

use std::collections::{BTreeMap, BTreeSet};

use nodens_zone::{LabelSet, Selector};
use serde_json::{Map, Value, json};

use super::model::{Direction, Field, Labels, Match, Party, Pod, PolicySet};
use crate::objects::{setting, text};

/// One that is enforced.
pub(super) struct DnsPolicy {
    pub name: String,
    namespaces: Selector,
    pub pods: Selector,
    pub restricts_outside: bool,
    pub denies_all: bool,
}

impl DnsPolicy {
    /// From the agents' settings.
    pub(super) fn read_all(settings: &Value) -> Vec<Self> {
        let one = |(name, policy): (&String, &Value)| {
            let word = |key| text(setting(policy, key)).to_ascii_lowercase();
            let selector = |key| text(setting(policy, key)).parse().unwrap_or_default();
            (word("mode") != "audit").then(|| Self {
                name: name.clone(),
                namespaces: selector("select"),
                pods: selector("pods"),
                restricts_outside: !setting(policy, "outside").is_null(),
                denies_all: word("cluster") == "none" && *setting(policy, "outside") == json!([]),
            })
        };
        let policies = setting(settings, "policies")
            .as_object()
            .into_iter()
            .flatten();
        policies.filter_map(one).collect()
    }

    pub(super) fn selects(&self, pod: &Pod) -> bool {
        let set =
            |labels: &Labels| LabelSet::new(labels.iter().map(|(key, value)| (&**key, &**value)));
        (self.namespaces).matches_namespace(&pod.namespace, &set(&pod.namespace_labels))
            && self.pods.matches(&set(&pod.labels))
    }
}

/// Adds each test of a pod's own labels, as it holds for `pod`.
fn add_tests(condition: &Match, pod: &Pod, tests: &mut BTreeSet<String>) {
    let holds = condition.selects(Party::Pod(pod)) == Ok(true);
    match condition {
        Match::All(parts) | Match::Any(parts) => {
            for part in parts {
                add_tests(part, pod, tests);
            }
        }
        Match::Not(inner) => add_tests(inner, pod, tests),
        Match::Has(Field::Label(key)) => {
            tests.extend([format!("{}{key}", if holds { "" } else { "!" })]);
        }
        Match::In(Field::Label(key), values) => {
            tests.insert(format!(
                "{key} {} ({})",
                if holds { "in" } else { "notin" },
                values.join(",")
            ));
        }
        _ => {}
    }
}

/// The settings that deny everything to `isolated`, and to the pods that no egress policy can tell from those.
pub(super) fn isolating(policies: &PolicySet, isolated: &[&Pod]) -> Value {
    let mut namespaces = BTreeMap::<_, BTreeSet<_>>::new();
    for pod in isolated {
        let global = policies.iter().filter(|it| it.namespace.is_none());
        let mut tests = BTreeSet::new();
        for policy in global
            .chain(policies.in_namespace(&pod.namespace))
            .filter(|it| it.direction == Direction::Egress)
        {
            add_tests(&policy.subject, pod, &mut tests);
        }
        namespaces
            .entry(Vec::from_iter(tests).join(","))
            .or_default()
            .insert(&*pod.namespace);
    }
    let mut written = Map::new();
    for (number, (pods, namespaces)) in (1..).zip(namespaces) {
        let select = format!(
            "kubernetes.io/metadata.name in ({})",
            Vec::from_iter(namespaces).join(",")
        );
        let mut policy = json!({"select": select, "cluster": "none", "outside": []});
        if !pods.is_empty() {
            policy["pods"] = pods.into();
        }
        written.insert(format!("isolated-{number}"), policy);
    }
    json!({"policies": written})
}
