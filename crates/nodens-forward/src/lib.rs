//! Answers for names that are not the cluster's.
//!
//! [`Forwarder::cached`] is for any thread, and never waits. On a miss, [`Forwarder::resolve`] joins
//! or starts the one lookup for that question, which asks the upstreams of its route.
//! Everything that is `async` here, and [`Forwarder::install`], must run on one single-threaded
//! runtime: that is what keeps an answer from a replaced route out of the cache.
//!
//! Three decisions do no I/O. `upstream::hedge` says which upstream to ask next and whose answer to
//! use, `upstream::health` which upstreams are alive, and `upstream::rate` how fast each may be asked.

mod error;
mod forwarder;
mod metrics;
mod report;
mod route;
#[cfg(test)]
mod simulation;
// The crate's tests run everything else on a simulated network.
#[cfg_attr(test, path = "simulation/sockets.rs")]
mod sockets;
mod upstream;

pub use forwarder::{Caller, Forwarder};
pub use report::{Report, UpstreamReport};
pub use route::Routes;

/// Tokio's clock, which tests can pause.
fn now() -> std::time::Instant {
    tokio::time::Instant::now().into_std()
}
