//! Deciding on a reply: a query in, a reply out, and no I/O.
//!
//! [`respond`] tries rewrites (the setting `aliases`), DNS policies, hosts, the Corefile's rules, the cluster's zone, the route's own rule and the cache. It either
//! writes the reply, or names the one thing that it lacks: an upstream's answer, a list from the API server, or who asks.

mod config;
mod dns64;
#[cfg(any(test, feature = "fuzzing"))]
mod fixture;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod hosts;
mod name_map;
mod policy;
mod respond;
mod rewrites;
mod route_rules;
mod special;

pub use config::ServerConfig;
pub use dns64::Dns64Prefix;
pub use hosts::Hosts;
pub use policy::{AllowList, Candidate, ClusterNames, Policy, Restriction, Scope};
pub use respond::corefile::FollowedCorefile;
pub use respond::syncing::{List, MAX_SYNC_WAIT};
pub use respond::{
    Action, Hop, Inputs, Missing, Recorder, Source, UpstreamQuery, Verdict, reject, respond,
};
pub use rewrites::Rewrites;
pub use route_rules::{RouteAction, RouteRule, RouteRules};
pub use special::SpecialNames;
