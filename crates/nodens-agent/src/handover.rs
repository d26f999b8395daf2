//! A new agent does not replace an older one that can reach what it cannot.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use nodens_config::{RouteSpec, upstream_list};
use nodens_explain::{Resolver, TraceMode};
use nodens_wire::{Answer, Edns, Name, Question, Type};

use crate::peer;

/// Routes with the same upstreams count as one.
const MAX_ROUTES: usize = 256;
/// A little more than a route's usual timeout.
const OLDER_AGENT_TIMEOUT: Duration = Duration::from_secs(5);

/// Why this agent should leave the queries to the one at `older`.
pub(crate) async fn objection(
    resolver: &Resolver,
    routes: &[RouteSpec],
    older: SocketAddr,
) -> Option<String> {
    let mut seen = HashSet::new();
    let routes = routes
        .iter()
        .filter(|route| seen.insert(upstream_list(&route.upstreams)));
    let checks = routes
        .take(MAX_ROUTES)
        .map(|route| check(resolver, route, older));
    join_all(checks).await.into_iter().flatten().next()
}

/// Both agents are asked for a name that no cache can have.
async fn check(resolver: &Resolver, route: &RouteSpec, older: SocketAddr) -> Option<String> {
    let label = format!("nodens-check-{:016x}", fastrand::u64(..));
    let name: Name = route.zone.child([label.as_bytes()])?;
    let question = Question::new(name, Type::HINFO);
    let reason = resolver
        .trace(&question, None, TraceMode::Ask)
        .await
        .reason?;
    if !reason.is_unreachable_upstream() {
        return None;
    }
    let reply = peer::ask(older, &question.encode(1, Edns::On), OLDER_AGENT_TIMEOUT).await?;
    let older_rcode = Answer::parse(&reply, 1, &question).ok()?.rcode;
    (!older_rcode.is_failure()).then(|| {
        format!(
            "{}, the upstream for {}, cannot be reached, while the older agent answers such names; so that one stays",
            upstream_list(&route.upstreams),
            route.zone
        )
    })
}
