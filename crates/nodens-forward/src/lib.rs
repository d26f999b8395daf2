//! Answers for names that are not the cluster's.
//!
//! [`Forwarder::cached`] is for any thread, and never waits. On a miss, [`Forwarder::resolve`] joins
//! or starts the one flight for that question, which asks the upstreams of its [`RouteSpec`].
//! Everything that is `async` here, and [`Forwarder::configure`], must run on one single-threaded
//! runtime: that is what keeps an answer from a replaced route out of the cache.

mod cache;
mod entry;
mod exchange;
mod forwarder;
mod health;
mod loops;
mod metrics;
mod report;
mod route;
mod stream;
mod tls;
mod udp;
mod upstream;

pub use entry::{CachePolicy, Freshness, Served};
pub use forwarder::Forwarder;
pub use report::{Report, UpstreamReport};
pub use route::{Order, Plan, Protocol, RouteSpec, Target, Via};
pub use tls::{BadTls, Tls};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No lock here guards anything that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
