//! The DNS server.
//!
//! `respond` decides, with no I/O, between a reply and an errand for the forwarder. UDP workers are
//! plain threads that call it on batches of datagrams; TCP connections and errands run on the
//! caller's runtime, which must have one thread. Make a [`Server`], and give it to [`Listeners`].

mod limiter;
mod net;
mod resolve;
mod server;
mod telemetry;
mod trace;

pub use limiter::Limit;
pub use net::accept::{Acceptor, is_shared};
pub use net::listeners::Listeners;
pub use resolve::config::Policy;
pub use resolve::hosts::Hosts;
pub use resolve::respond::Source;
pub use resolve::rewrites::Aliases;
pub use server::{Limits, Server};
pub use telemetry::tap::{Reader, Seen};
pub use trace::{Hop, Trace, Upstreams};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The largest query that is read. A longer one gets FORMERR.
const MAX_QUERY: usize = 4096;

/// No lock here guards anything that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
