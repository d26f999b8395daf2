//! The DNS server.
//!
//! `respond` decides, with no I/O, between a reply and an upstream query for the forwarder. UDP workers are
//! plain threads that call it on batches of datagrams; TCP connections and upstream queries run on the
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
pub use resolve::config::ServerConfig;
pub use resolve::hosts::Hosts;
pub use resolve::respond::Source;
pub use resolve::rewrites::Rewrites;
pub use server::{Limits, Server};
pub use telemetry::tap::{QueryEvent, Subscription};
pub use trace::{Hop, Trace, TraceMode};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The largest query that is read. A longer one gets FORMERR.
const MAX_QUERY: usize = 4096;

/// No lock here guards anything that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[doc(hidden)]
#[deprecated(note = "renamed to ServerConfig")]
pub type Policy = ServerConfig;

#[doc(hidden)]
#[deprecated(note = "renamed to Rewrites")]
pub type Aliases = Rewrites;

#[doc(hidden)]
#[deprecated(note = "renamed to QueryEvent")]
pub type Seen = QueryEvent;

#[doc(hidden)]
#[deprecated(note = "renamed to Subscription")]
pub type Reader = Subscription;

// A `use`, since a type alias would not let its variants be imported.
#[doc(hidden)]
#[deprecated(note = "renamed to TraceMode")]
pub use TraceMode as Upstreams;
