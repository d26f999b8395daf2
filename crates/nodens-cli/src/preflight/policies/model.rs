//! What the policies of every plugin come to: ordered rules that allow or deny a connection.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::rc::Rc;

use ipnet::IpNet;
use serde_json::Value;

use crate::objects::{items, text};

pub(super) type Labels = BTreeMap<String, String>;

pub(super) fn labels(map: &Value) -> Labels {
    let pairs = map.as_object().into_iter().flatten();
    (pairs.map(|(key, value)| (key.clone(), text(value).to_owned()))).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Protocol {
    Udp,
    Tcp,
}

impl Protocol {
    pub(super) const BOTH: [Self; 2] = [Self::Udp, Self::Tcp];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Udp => "UDP",
            Self::Tcp => "TCP",
        }
    }
}

/// All that a policy can tell about a pod.
#[derive(Clone, Debug, Default)]
pub(super) struct Pod {
    /// For a person.
    pub name: String,
    pub namespace: String,
    pub namespace_labels: Rc<Labels>,
    pub labels: Labels,
    pub service_account: String,
    pub addresses: Vec<IpAddr>,
    /// Those that have names, each with its protocol as the API writes it.
    pub ports: Vec<(String, String, u16)>,
}

impl Pod {
    pub(super) fn port(&self, name: &str, protocol: Protocol) -> Option<u16> {
        let mut ports = self.ports.iter();
        let found = ports.find(|(own, of, _)| own == name && of == protocol.name());
        found.map(|&(_, _, number)| number)
    }

    fn field(&self, field: &Field) -> Option<&String> {
        match field {
            Field::Label(key) => self.labels.get(key),
            Field::NamespaceLabel(key) => self.namespace_labels.get(key),
            Field::Namespace => Some(&self.namespace),
            Field::ServiceAccount => Some(&self.service_account),
        }
    }
}

/// One end of a connection.
#[derive(Clone, Copy)]
pub(super) enum Party<'a> {
    Pod(&'a Pod),
    /// An address on the node of the pod at the other end.
    OwnNode(IpAddr),
    OtherNode(IpAddr),
    Outside(IpAddr),
}

#[derive(Clone, Copy)]
pub(super) struct Connection<'a> {
    pub from: Party<'a>,
    pub to: Party<'a>,
    pub protocol: Protocol,
    pub port: u16,
    pub is_ipv4: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Field {
    Label(String),
    NamespaceLabel(String),
    Namespace,
    ServiceAccount,
}

/// A condition on one party, and on the connection's protocol and port.
#[derive(Clone, Debug)]
pub(super) enum Match {
    All(Vec<Self>),
    Any(Vec<Self>),
    Not(Box<Self>),
    Pod,
    OwnNode,
    OtherNode,
    Outside,
    Has(Field),
    In(Field, Vec<String>),
    Network(IpNet),
    Ipv4,
    /// As the API writes it.
    Protocol(String),
    Ports(RangeInclusive<u16>),
    NamedPort(String),
    /// Something that this program does not understand, in a few words.
    Unknown(String),
}

/// Yes, no, or what keeps that from being known.
pub(super) type Truth<'a> = Result<bool, &'a str>;

impl Match {
    pub(super) const ALWAYS: Self = Self::All(Vec::new());
    pub(super) const NEVER: Self = Self::Any(Vec::new());

    /// Adds every network that it names.
    pub(super) fn add_networks(&self, networks: &mut BTreeSet<IpNet>) {
        match self {
            Self::All(parts) | Self::Any(parts) => {
                for part in parts {
                    part.add_networks(networks);
                }
            }
            Self::Not(inner) => inner.add_networks(networks),
            Self::Network(network) => networks.extend([*network]),
            _ => {}
        }
    }

    pub(super) fn not(self) -> Self {
        Self::Not(Box::new(self))
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self::All(vec![self, other])
    }

    pub(super) fn is(field: Field, value: &str) -> Self {
        Self::In(field, vec![value.to_owned()])
    }

    /// Any item of `list`, or everything if it has none.
    pub(super) fn any_listed(list: &Value, each: impl Fn(&Value) -> Self) -> Self {
        match items(list).len() {
            0 => Self::ALWAYS,
            _ => Self::Any(items(list).map(each).collect()),
        }
    }

    /// A network, or a single address, but for the networks in `except`.
    pub(super) fn network(cidr: &Value, except: &Value) -> Self {
        let one = |cidr: &Value| {
            let cidr = text(cidr);
            let network = cidr.parse().or(cidr.parse::<IpAddr>().map(IpNet::from));
            network.map_or_else(
                |_| Self::Unknown(format!("the network {cidr:?}")),
                Self::Network,
            )
        };
        one(cidr).and(Self::Any(items(except).map(one).collect()).not())
    }

    /// Each field of `object` must hold. `each` gives `None` for a field that it does not know.
    pub(super) fn fields(object: &Value, each: impl Fn(&str, &Value) -> Option<Self>) -> Self {
        let fields = object.as_object().into_iter().flatten();
        let one = |(key, value): (&String, &Value)| {
            each(key, value).unwrap_or_else(|| Self::Unknown(format!("the field {key}")))
        };
        Self::All(fields.map(one).collect())
    }

    /// What is unknown matters only if the rest leaves the outcome open.
    pub(super) fn holds(&self, party: Party<'_>, connection: &Connection<'_>) -> Truth<'_> {
        let pod = match party {
            Party::Pod(pod) => Some(pod),
            _ => None,
        };
        Ok(match self {
            Self::All(parts) | Self::Any(parts) => {
                let decisive = matches!(self, Self::Any(_));
                let mut outcome = Ok(!decisive);
                for part in parts {
                    match part.holds(party, connection) {
                        Ok(truth) if truth == decisive => return Ok(decisive),
                        Ok(_) => {}
                        unknown => outcome = unknown,
                    }
                }
                outcome?
            }
            Self::Not(inner) => !inner.holds(party, connection)?,
            Self::Pod => pod.is_some(),
            Self::OwnNode => matches!(party, Party::OwnNode(_)),
            Self::OtherNode => matches!(party, Party::OtherNode(_)),
            Self::Outside => matches!(party, Party::Outside(_)),
            Self::Has(field) => pod.is_some_and(|pod| pod.field(field).is_some()),
            Self::In(field, values) => {
                (pod.and_then(|pod| pod.field(field))).is_some_and(|value| values.contains(value))
            }
            Self::Network(network) => match party {
                Party::Pod(pod) => {
                    let mut addresses = pod.addresses.iter();
                    let address = addresses.find(|it| it.is_ipv4() == connection.is_ipv4);
                    network.contains(address.ok_or("a network, for a pod that has no address")?)
                }
                Party::OwnNode(address) | Party::OtherNode(address) | Party::Outside(address) => {
                    network.contains(&address)
                }
            },
            Self::Ipv4 => connection.is_ipv4,
            Self::Protocol(name) => name == connection.protocol.name(),
            Self::Ports(ports) => ports.contains(&connection.port),
            Self::NamedPort(name) => matches!(connection.to, Party::Pod(pod)
                if pod.port(name, connection.protocol) == Some(connection.port)),
            Self::Unknown(what) => return Err(what),
        })
    }

    /// For a condition on the party alone.
    pub(super) fn selects(&self, party: Party<'_>) -> Truth<'_> {
        let any = Connection {
            from: party,
            to: party,
            protocol: Protocol::Udp,
            port: 0,
            is_ipv4: true,
        };
        self.holds(party, &any)
    }

    /// Gives `pod` the labels that this asks for, as far as that is plain.
    pub(super) fn dress(&self, pod: &mut Pod) {
        match self {
            Self::All(parts) => parts.iter().for_each(|part| part.dress(pod)),
            Self::Any(parts) => parts.iter().take(1).for_each(|part| part.dress(pod)),
            Self::Has(Field::Label(key)) => {
                pod.labels.entry(key.clone()).or_default();
            }
            Self::In(field, values) => match (field, values.first()) {
                (Field::Label(key), Some(value)) => {
                    pod.labels.insert(key.clone(), value.clone());
                }
                (Field::ServiceAccount, Some(value)) => pod.service_account.clone_from(value),
                _ => {}
            },
            _ => {}
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Rule {
    pub allows: bool,
    pub condition: Match,
    /// The names that Cilium's DNS proxy lets through, if the rule sends queries there.
    pub proxy_rules: Vec<String>,
    /// As it was written.
    pub source: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Ingress,
    Egress,
}

impl Direction {
    pub(super) const BOTH: [Self; 2] = [Self::Ingress, Self::Egress];

    pub(super) fn key(self) -> &'static str {
        match self {
            Self::Ingress => "ingress",
            Self::Egress => "egress",
        }
    }

    /// As in `policyTypes`.
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Ingress => "Ingress",
            Self::Egress => "Egress",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Kubernetes,
    Cilium,
    Calico,
}

/// What one policy says about one direction.
#[derive(Clone, Debug)]
pub(super) struct Policy {
    pub dialect: Dialect,
    /// `None` for a policy of the whole cluster.
    pub namespace: Option<String>,
    pub name: String,
    /// As it was written.
    pub spec: Value,
    /// The lowest is tried first.
    pub order: f64,
    pub subject: Match,
    pub direction: Direction,
    /// Whether what no rule of any policy matches is denied.
    pub isolates: bool,
    pub rules: Vec<Rule>,
}

impl Policy {
    /// Where Calico puts Kubernetes' own policies among its own.
    pub(super) const USUAL_ORDER: f64 = 1000.0;

    pub(super) fn new(
        dialect: Dialect,
        object: &Value,
        spec: &Value,
        direction: Direction,
    ) -> Self {
        let metadata = &object["metadata"];
        Self {
            dialect,
            namespace: metadata["namespace"].as_str().map(str::to_owned),
            name: text(&metadata["name"]).to_owned(),
            spec: spec.clone(),
            order: Self::USUAL_ORDER,
            subject: Match::ALWAYS,
            direction,
            isolates: true,
            rules: Vec::new(),
        }
    }

    pub(super) fn full_name(&self) -> String {
        match &self.namespace {
            Some(namespace) => format!("{namespace}/{}", self.name),
            None => self.name.clone(),
        }
    }

    pub(super) fn selects(&self, pod: &Pod) -> Truth<'_> {
        match &self.namespace {
            Some(namespace) if *namespace != pod.namespace => Ok(false),
            _ => self.subject.selects(Party::Pod(pod)),
        }
    }
}

/// What the policies do with a connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    #[default]
    Denied,
    /// With the rules of the DNS proxy that it passes, if any.
    Allowed(BTreeSet<String>),
}

/// Policies in their order, by the namespace whose pods they can select.
pub(super) struct PolicySet(BTreeMap<Option<String>, Vec<Policy>>);

impl PolicySet {
    pub(super) fn new(policies: impl IntoIterator<Item = Policy>) -> Self {
        let mut set = BTreeMap::<_, Vec<_>>::new();
        for policy in policies {
            set.entry(policy.namespace.clone())
                .or_default()
                .push(policy);
        }
        Self(set)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Policy> {
        self.0.values().flatten()
    }

    pub(super) fn in_namespace(&self, namespace: &str) -> &[Policy] {
        let policies = self.0.get(&Some(namespace.to_owned()));
        policies.map_or(&[], Vec::as_slice)
    }

    /// Those that may select `pod`, in their order.
    pub(super) fn of(&self, pod: &Pod, direction: Direction) -> Vec<&Policy> {
        let global = self.0.get(&None).into_iter().flatten();
        let policies = global.chain(self.in_namespace(&pod.namespace));
        let mut policies: Vec<_> = policies
            .filter(|it| it.direction == direction && it.selects(pod) != Ok(false))
            .collect();
        policies.sort_by(|a, b| a.order.total_cmp(&b.order).then(a.name.cmp(&b.name)));
        policies
    }

    /// The error names a policy, and the part of it that cannot be evaluated.
    pub(super) fn access(&self, connection: &Connection<'_>) -> Result<Access, String> {
        let Connection { from, to, .. } = *connection;
        let egress = self.one_side(from, Direction::Egress, to, connection)?;
        if egress == Access::Denied {
            return Ok(egress);
        }
        let ingress = self.one_side(to, Direction::Ingress, from, connection)?;
        Ok(if ingress == Access::Denied {
            ingress
        } else {
            egress
        })
    }

    fn one_side(
        &self,
        subject: Party<'_>,
        direction: Direction,
        peer: Party<'_>,
        connection: &Connection<'_>,
    ) -> Result<Access, String> {
        let Party::Pod(pod) = subject else {
            return Ok(Access::Allowed(BTreeSet::new()));
        };
        let mut is_isolated = false;
        let mut allowed: Option<BTreeSet<String>> = None;
        for policy in self.of(pod, direction) {
            let unknown = |what| format!("{} has {what}", policy.full_name());
            if allowed.is_none() {
                policy.selects(pod).map_err(unknown)?;
            }
            is_isolated |= policy.isolates;
            for rule in &policy.rules {
                // The first match decides. Later ones can only add rules for the proxy.
                let matters = allowed.is_none() || !rule.proxy_rules.is_empty();
                if matters && rule.condition.holds(peer, connection).map_err(unknown)? {
                    if !rule.allows {
                        return Ok(Access::Denied);
                    }
                    (allowed.get_or_insert_default()).extend(rule.proxy_rules.iter().cloned());
                }
            }
        }
        let by_default = (!is_isolated).then(BTreeSet::new);
        Ok(allowed
            .or(by_default)
            .map_or(Access::Denied, Access::Allowed))
    }
}
