//! Answers for names that are not the cluster's.
//!
//! [`Forwarder::cached`] is for any thread, and never waits. On a miss, [`Forwarder::resolve`] joins
//! or starts the one flight for that question, which asks the upstreams of its [`RouteSpec`].
//! Everything that is `async` here, and [`Forwarder::configure`], must run on one single-threaded
//! runtime: that is what keeps an answer from a replaced route out of the cache.
//!
//! Three decisions do no I/O: `choice` picks among fresh, stale and failed answers, `upstream::hedge`
//! says whom to ask and whose word counts, and `upstream::health` says who is alive.

mod cache;
mod choice;
mod config;
mod error;
mod forwarder;
mod metrics;
mod report;
mod route;
#[cfg(test)]
mod simulation;
mod upstream;

pub use cache::entry::{CachePolicy, Freshness, Served};
pub use choice::Fallback;
pub use config::{ForwardConfig, Order, Protocol, RouteSpec, Target, Via};
pub use forwarder::Forwarder;
pub use report::{Report, UpstreamReport};
pub use upstream::tls::{BadTls, Tls};
