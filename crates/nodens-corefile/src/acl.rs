//! The `acl` plugin. The agent applies it itself, since CoreDNS would see only the node's address.

use std::net::IpAddr;

use ipnet::IpNet;
use nodens_wire::{Name, Type};

use crate::caddyfile::{Directive, Line};
use crate::zones::Zones;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AclAction {
    Allow,
    /// REFUSED.
    Block,
    /// NOERROR, with no records.
    Filter,
    /// No reply.
    Drop,
}

#[derive(Debug)]
pub(crate) struct Acl {
    pub line: Line,
    pub zones: Zones,
    policies: Vec<Policy>,
}

/// A line such as `block type AAAA net 10.0.0.0/8`. `None` stands for all.
#[derive(Debug)]
struct Policy {
    line: Line,
    action: AclAction,
    types: Option<Vec<Type>>,
    /// In order, and with none inside another.
    networks: Option<Vec<IpNet>>,
}

impl Policy {
    fn read(directive: &Directive) -> Option<Self> {
        let action = match directive.name().as_str() {
            "allow" => AclAction::Allow,
            "block" => AclAction::Block,
            "filter" => AclAction::Filter,
            "drop" => AclAction::Drop,
            _ => return None,
        };
        let (mut types, mut networks) = (Vec::new(), Vec::new());
        let mut section = None;
        let keywords = directive.keywords();
        for word in keywords.split_whitespace() {
            match word {
                "type" => section = Some(&mut types),
                "net" => section = Some(&mut networks),
                _ => section.as_mut()?.push(word),
            }
        }
        let is_all = |words: &[&str]| words.is_empty() || words.contains(&"*");
        let network = |word: &&str| {
            let address = || word.parse::<IpAddr>().ok().map(IpNet::from);
            word.parse().ok().or_else(address)
        };
        let mut policy = Self {
            line: directive.line.clone(),
            action,
            types: None,
            networks: None,
        };
        if !is_all(&types) {
            let types = types.iter().map(|word| word.parse().ok());
            policy.types = Some(types.collect::<Option<_>>()?);
        }
        if !is_all(&networks) {
            let networks = networks.iter().map(network).collect::<Option<_>>()?;
            policy.networks = Some(IpNet::aggregate(&networks));
        }
        Some(policy)
    }

    fn is_for(&self, client: IpAddr) -> bool {
        self.networks.as_ref().is_none_or(|networks| {
            let after = networks.partition_point(|network| network.network() <= client);
            after > 0 && networks[after - 1].contains(&client)
        })
    }
}

impl Acl {
    pub(crate) fn read(directive: &Directive, default: &Zones) -> Option<Self> {
        let policies = directive.block.iter().map(Policy::read);
        Some(Self {
            line: directive.line.clone(),
            zones: Zones::parse(&directive.arguments(), default)?,
            policies: policies.collect::<Option<_>>()?,
        })
    }

    pub(crate) fn policies(&self) -> usize {
        self.policies.len()
    }

    pub(crate) fn depends_on_client(&self) -> bool {
        (self.policies.iter()).any(|policy| policy.networks.is_some())
    }
}

/// What a block's lists do with a query, unless they let it pass. The first policy that matches decides.
pub(crate) fn judge<'a>(
    acls: &'a [Acl],
    name: &Name,
    qtype: Type,
    client: IpAddr,
) -> Option<(AclAction, &'a Line)> {
    let holding = acls.iter().filter(|acl| acl.zones.hold(name));
    let policy = holding.flat_map(|acl| &acl.policies).find(|policy| {
        let has_type = (policy.types.as_ref()).is_none_or(|types| types.contains(&qtype));
        has_type && policy.is_for(client)
    })?;
    (policy.action != AclAction::Allow).then_some((policy.action, &policy.line))
}

/// Whether the lists let every query of this client's pass.
pub(crate) fn pass_all(acls: &[Acl], client: IpAddr) -> bool {
    acls.iter().all(|acl| {
        let mut own = acl.policies.iter().filter(|policy| policy.is_for(client));
        let deciding = own.find(|it| it.action != AclAction::Allow || it.types.is_none());
        deciding.is_none_or(|policy| policy.action == AclAction::Allow)
    })
}
