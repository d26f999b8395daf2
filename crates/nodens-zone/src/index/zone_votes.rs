//! Which topology zone this agent's node is in, by the slices that have an endpoint on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::Slice;

/// Tenants can write slices in their own namespaces, but not in this one.
const SYSTEM_NAMESPACE: &str = "kube-system";

#[derive(Default)]
pub(crate) struct ZoneVotes {
    /// By whether the slices are the system's, and the zone that they give.
    counts: BTreeMap<(bool, Arc<str>), usize>,
    /// Once a slice in `kube-system` has voted, no other counts, even while none of its pods is on
    /// the node.
    has_system_voted: bool,
    pub is_closed: bool,
}

fn vote(slice: &Slice) -> Option<(bool, &str)> {
    Some((
        slice.id.namespace() == SYSTEM_NAMESPACE,
        slice.local_zone()?,
    ))
}

impl ZoneVotes {
    /// The zone, if a slice's change has a bearing on it. A node stays in its zone when its last
    /// endpoint goes.
    pub(crate) fn change(&mut self, old: Option<&Slice>, new: Option<&Slice>) -> Option<Arc<str>> {
        let before = old.and_then(vote);
        let after = new.and_then(vote);
        if before == after || self.is_closed {
            return None;
        }
        if let Some((is_system, zone)) = before {
            *self.counts.entry((is_system, zone.into())).or_insert(1) -= 1;
        }
        if let Some((is_system, zone)) = after {
            *self.counts.entry((is_system, zone.into())).or_default() += 1;
            self.has_system_voted |= is_system;
        }
        self.counts.retain(|_, count| *count > 0);
        let counted = self.counts.iter();
        let counted = counted.filter(|((is_system, _), _)| *is_system == self.has_system_voted);
        let ((_, zone), _) = counted.max_by_key(|(_, count)| **count)?;
        Some(Arc::clone(zone))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AddressType, EndpointSpec};

    fn slice(namespace: &str, zone: &str) -> Slice {
        let endpoint = EndpointSpec {
            address: "10.0.0.1",
            node: "here",
            zone,
            ..EndpointSpec::default()
        };
        let endpoints = std::iter::once(endpoint);
        let slice = Slice::new(namespace, "any", None, AddressType::Ipv4, vec![], endpoints);
        let mut slice = slice.unwrap();
        slice.mark_local(Some("here"));
        slice
    }

    #[test]
    fn tenants_cannot_outvote_the_system() {
        let mut votes = ZoneVotes::default();
        let tenant = slice("shop", "west");
        let system = slice("kube-system", "east");
        assert_eq!(votes.change(None, Some(&tenant)).as_deref(), Some("west"));
        assert_eq!(votes.change(None, Some(&system)).as_deref(), Some("east"));
        assert_eq!(votes.change(None, Some(&tenant)).as_deref(), Some("east"));
        assert_eq!(votes.change(Some(&system), None), None);
        assert_eq!(votes.change(None, Some(&tenant)), None);
    }
}
