//! What a DNS policy has to do with an answer.

use nodens_wire::Reason;
use nodens_zone::Cause;

use crate::Trace;

pub(crate) const HIDES: &str = "policy-hides";
pub(crate) const DENIES: &str = "policy-denies";

/// The cause, if a policy has decided the answer. One in audit mode adds a note.
pub(crate) fn by_policy(trace: &Trace, notes: &mut Vec<String>) -> Option<Cause> {
    if trace.reason == Some(Reason::UnknownClient) {
        let why = "the reply depends on DNS policies, and the agent does not know this pod or its namespace yet";
        return Some(Cause::new("unknown-client", why, "see `nodens status`"));
    }
    let (reason, policy) = trace.policy.as_ref()?;
    let name = &trace.hops.last()?.name;
    let (why, fix) = match reason {
        Reason::PolicyDenies | Reason::PolicyWouldDeny => (
            format!("the rule `outside` of the DNS policy {policy} does not list {name}"),
            format!("add the name to policies.{policy}.outside in the agents' settings"),
        ),
        _ => (
            format!(
                "the rule `cluster` of the DNS policy {policy} hides {name}, or what that leads to, from this pod"
            ),
            format!(
                "add its namespace to policies.{policy}.cluster.namespaces in the agents' settings"
            ),
        ),
    };
    match reason {
        Reason::PolicyDenies => Some(Cause::new(DENIES, why, fix)),
        Reason::PolicyHides => Some(Cause::new(HIDES, why, fix)),
        _ => {
            notes.push(format!("{why}, but that policy is in audit mode"));
            None
        }
    }
}
