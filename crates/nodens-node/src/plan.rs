//! What to do on the node, from what is observed and what is wanted. There is no I/O here.
//!
//! A plan lists what can be done right now, the most urgent first. The caller carries out the first
//! action that it has not tried yet, looks at the node again, and asks for a new plan. So an action
//! that depends on another is planned only once that other is seen to have worked.

#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};

use nodens_config::NodeConfig;

use crate::firewall::AcceptRule;
use crate::nodelocaldns::{self, Leftovers};
use crate::observed::{Chain, ChainId, Observed, Rule, Table};
use crate::ruleset::{COMMENT_PREFIX, Detection, Fingerprint, Ruleset};

/// A chain gets no more rules once it has this many with our comment. An iptables that wrote them in
/// a form that we do not recognise would otherwise fill it.
const MAX_COMMENTED_RULES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Role {
    /// It may never serve, or not know all addresses yet. It fills in what is missing, and changes
    /// nothing that works.
    Standby,
    Owner,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    LoadTable(Ruleset),
    DeleteTable,
    AddAddress(IpAddr),
    RemoveAddress(IpAddr),
    InsertRules(ChainId, Vec<AcceptRule>),
    DeleteRules(Vec<Rule>),
    RemoveNodeLocalDns(Leftovers),
}

pub(crate) struct Wanted<'a> {
    pub config: &'a NodeConfig,
    pub role: Role,
    /// What this kernel has turned out to lack.
    pub unsupported: Vec<Detection>,
    pub is_listening: bool,
    /// The table that this agent last made its own.
    pub owned: Option<Fingerprint>,
    /// Whether another agent's table has replaced that one only lately. Two agents overlap in a
    /// rollout, and must not fight.
    pub yields: bool,
}

impl Wanted<'_> {
    pub(crate) fn detection(&self, observed: &Observed) -> Detection {
        // NodeLocal DNSCache and agents of format 1 tag nothing, and keep their queries until this
        // agent listens.
        let has_untagged_server = !self.is_listening
            && !observed.intact_table().is_some_and(|table| table.needs_tag)
            && (observed.other_sockets.iter()).any(|socket| self.config.listen.contains(socket));
        let best_first: &[Detection] = match (has_untagged_server, self.role) {
            (false, _) => &[Detection::Tag, Detection::SocketMatch],
            // The tag would divert that server's queries, and this agent may never come to serve.
            (true, Role::Standby) => &[Detection::SocketMatch],
            (true, Role::Owner) => &[Detection::SocketMatch, Detection::Tag],
        };
        let mut usable = best_first
            .iter()
            .filter(|way| !self.unsupported.contains(way));
        usable.next().copied().unwrap_or(Detection::None)
    }

    /// Without the cluster IPs, if they would be dead whenever the agent is.
    pub(crate) fn listen(&self, observed: &Observed) -> Vec<SocketAddr> {
        let mut listen = self.config.listen.clone();
        if self.detection(observed) == Detection::None {
            listen.retain(|&address| !self.is_cluster_ip(address));
        }
        listen
    }

    pub(crate) fn ruleset(&self, observed: &Observed) -> Ruleset {
        Ruleset::new(self.config, self.detection(observed), observed)
    }

    fn is_cluster_ip(&self, address: SocketAddr) -> bool {
        self.config.shared().any(|shared| shared == address)
    }
}

pub(crate) fn set_up(observed: &Observed, wanted: &Wanted<'_>) -> Vec<Action> {
    let ruleset = wanted.ruleset(observed);
    let fingerprint = ruleset.fingerprint();
    let listen = wanted.listen(observed);
    let is_owner = wanted.role == Role::Owner;
    let is_taking_over = is_owner && wanted.owned != Some(fingerprint);
    let has_table = observed.intact_table() == Some(fingerprint);

    // The table comes first: an address with neither rules nor a socket would refuse queries.
    let must_load = match observed.table {
        Table::Absent | Table::Damaged => true,
        Table::Intact(_) => !has_table && (is_taking_over || (is_owner && !wanted.yields)),
        Table::Foreign | Table::Unreadable(_) => false,
    };
    let mut actions = Vec::from_iter(must_load.then_some(Action::LoadTable(ruleset)));

    // A cluster IP on `lo` without its rules would cut host-network clients off from kube-proxy.
    let missing = listen
        .iter()
        .filter(|address| !observed.has_on_loopback(address.ip()));
    let addable = missing.filter(|&&address| has_table || !wanted.is_cluster_ip(address));
    actions.extend(addable.map(|address| Action::AddAddress(address.ip())));
    if matches!(
        observed.table,
        Table::Absent | Table::Damaged | Table::Foreign
    ) {
        let is_cluster_ip = |ip: &IpAddr| wanted.config.shared().any(|shared| shared.ip() == *ip);
        actions.extend(
            observed
                .our_addresses()
                .filter(is_cluster_ip)
                .map(Action::RemoveAddress),
        );
    }

    // A scope cannot be changed, so the next plan adds the address again.
    if is_owner && observed.needs_site_scope() {
        let has_host_scope =
            |ip: &IpAddr| (observed.addresses.iter()).any(|it| it.ip == *ip && it.has_host_scope);
        let narrow = observed.our_addresses().filter(has_host_scope);
        actions.extend(narrow.map(Action::RemoveAddress));
    }

    // An agent whose own set-up has failed will not serve, so the older one keeps what it has.
    let is_complete = has_table && actions.is_empty();
    for chain in observed.chains.iter().filter(|chain| chain.may_drop()) {
        actions.extend(open_chain(chain, &listen));
    }
    // Only as it takes over: later on, other addresses are those of the agent that will follow it.
    if is_complete && is_taking_over {
        actions.extend(remove_addresses_except(observed, &listen));
        actions.extend(delete_rules_except(observed, &listen));
    }
    if is_complete && is_owner && wanted.config.remove_nodelocaldns {
        actions.extend(nodelocaldns::leftovers(observed, &listen).map(Action::RemoveNodeLocalDns));
    }
    actions
}

/// Removes all that any agent has set up.
pub(crate) fn teardown(observed: &Observed) -> Vec<Action> {
    let mut actions = remove_addresses_except(observed, &[]);
    if matches!(observed.table, Table::Intact(_) | Table::Damaged) {
        actions.push(Action::DeleteTable);
    }
    actions.extend(delete_rules_except(observed, &[]));
    actions
}

/// Leaves exactly one copy of each accept rule: the first, which is the newest.
fn open_chain(chain: &Chain, listen: &[SocketAddr]) -> Vec<Action> {
    let needed = listen
        .iter()
        .flat_map(|&address| AcceptRule::all(&chain.id, address));
    let mut missing: Vec<_> = needed.collect();
    let mut copies = Vec::new();
    for rule in &chain.rules {
        match AcceptRule::recognise(rule) {
            Some(ours) if missing.contains(&ours) => missing.retain(|other| *other != ours),
            Some(ours) if listen.contains(&ours.listen) => copies.push(rule.clone()),
            _ => {}
        }
    }
    let comments = chain.rules.iter().filter_map(Rule::comment);
    let has_room = comments
        .filter(|text| text.starts_with(COMMENT_PREFIX))
        .count()
        < MAX_COMMENTED_RULES;
    let insert =
        (has_room && !missing.is_empty()).then(|| Action::InsertRules(chain.id.clone(), missing));
    let delete = (!copies.is_empty()).then_some(Action::DeleteRules(copies));
    insert.into_iter().chain(delete).collect()
}

fn remove_addresses_except(observed: &Observed, kept: &[SocketAddr]) -> Vec<Action> {
    let is_unwanted = |ip: &IpAddr| kept.iter().all(|address| address.ip() != *ip);
    let unwanted = observed.our_addresses().filter(is_unwanted);
    unwanted.map(Action::RemoveAddress).collect()
}

fn delete_rules_except(observed: &Observed, kept: &[SocketAddr]) -> Option<Action> {
    let is_unwanted =
        |rule: &&Rule| AcceptRule::recognise(rule).is_some_and(|ours| !kept.contains(&ours.listen));
    let unwanted: Vec<_> = observed.rules().filter(is_unwanted).cloned().collect();
    (!unwanted.is_empty()).then_some(Action::DeleteRules(unwanted))
}
