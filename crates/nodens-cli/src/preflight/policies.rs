//! Network policies: whether an install would change which pods have DNS, and the policies that prevent it.
//!
//! `kubernetes`, `cilium` and `calico` turn their own kinds into the one form of `model`. `paths`
//! compares the ways that a query can take, `fix` writes further policies, and `verdict` reports.

mod calico;
mod cilium;
mod fix;
mod kubernetes;
mod model;
mod paths;
mod read;
#[cfg(test)]
mod tests;
mod verdict;

pub(super) use self::paths::Agent;
pub(super) use self::read::{Policies, read};
pub(super) use self::verdict::{Check, check_search_shortcut};
