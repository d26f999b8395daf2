//! Network policies: whether an install would change which pods have DNS, and the policies that prevent it.
//!
//! `kubernetes`, `cilium` and `calico` turn their own kinds into the one form of `model`. `paths`
//! compares the ways that a query can take, `fix` writes further policies, and `verdict` reports.
//! `dns` and `ways_round` are about the agents' own DNS policies.

mod calico;
mod cilium;
mod dns;
mod fix;
mod kubernetes;
mod model;
mod paths;
mod read;
#[cfg(test)]
mod tests;
mod verdict;
mod ways_round;

pub(super) use self::paths::Agent;
pub(super) use self::read::{Policies, read};
pub(super) use self::verdict::{Check, check_search_shortcut};
pub(super) use self::ways_round::{has_dns_policies, ways_round};
