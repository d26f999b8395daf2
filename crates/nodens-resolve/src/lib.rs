//! Deciding on a reply: a query in, a reply out, and no I/O.
//!
//! [`respond`] tries rewrites (the setting `aliases`), hosts, the cluster's zone, the route's own rule and the cache. It either
//! writes the reply, or names the one question that an upstream must answer first.

mod config;
mod dns64;
#[cfg(any(test, feature = "fuzzing"))]
mod fixture;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod hosts;
mod name_map;
mod respond;
mod rewrites;
mod route_rules;
mod special;

pub use config::ServerConfig;
pub use dns64::Dns64Prefix;
pub use hosts::Hosts;
pub use respond::{Action, Hop, Inputs, Recorder, Source, UpstreamQuery, Verdict, reject, respond};
pub use rewrites::Rewrites;
pub use route_rules::{RouteAction, RouteRule, RouteRules};
pub use special::SpecialNames;
