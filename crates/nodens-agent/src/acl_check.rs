//! Whether an `acl` in the Corefile refuses this node, where the agent needs CoreDNS for some names.
//! The node's pods might be allowed those names, and would get REFUSED.
//!
//! Only a query can tell, since the network decides which of the node's addresses CoreDNS sees.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use nodens_cache::Via;
use nodens_forward::{Caller, Forwarder};
use nodens_resolve::FollowedCorefile;
use nodens_wire::{Name, Question, Rcode, Type};

/// CoreDNS takes up an edit at a time of its own.
const INTERVAL: Duration = Duration::from_secs(10);
const MAX_QUERIES: usize = 16;

#[derive(Default)]
pub(crate) struct AclCheck {
    /// With the digest of the Corefile.
    last: Option<(u64, Instant)>,
    objection: Option<String>,
}

impl AclCheck {
    /// Why the agent should not serve.
    pub(crate) async fn objection(
        &mut self,
        corefile: &FollowedCorefile,
        domain: &Name,
        forwarder: &Arc<Forwarder>,
    ) -> Option<String> {
        let rules = &corefile.rules;
        let is_recent =
            |(digest, at): (_, Instant)| digest == rules.digest && at.elapsed() < INTERVAL;
        if !self.last.is_some_and(is_recent) {
            self.last = Some((rules.digest, Instant::now()));
            let queries = corefile.acls_before_coredns.iter().take(MAX_QUERIES);
            let queries = queries.map(async |(line, zone)| {
                // An upstream of CoreDNS's might refuse the root by itself.
                let name = if *zone == Name::ROOT {
                    domain.clone()
                } else {
                    zone.clone()
                };
                let question = Question::new(name, Type::A);
                let served = forwarder.resolve(&question, Via::ClusterDns, Caller::default());
                (served.await.answer().rcode == Rcode::REFUSED).then_some(line)
            });
            self.objection = join_all(queries).await.into_iter().flatten().next().map(|line| {
                format!(
                    "{line}, and CoreDNS refuses this node, though the agent must ask it about some names; \
                     so the node's queries are left to CoreDNS until that list allows the node"
                )
            });
        }
        self.objection.clone()
    }
}
