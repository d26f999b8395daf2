//! The DNS server.
//!
//! `respond` decides, with no I/O, between a reply and an errand for the forwarder. UDP workers are
//! plain threads that call it on batches of datagrams; TCP connections and errands run on the
//! caller's runtime, which must have one thread. Make a [`Server`], and give it to [`Listeners`].

mod accept;
mod aliases;
mod batch;
mod gate;
mod hosts;
mod listeners;
mod metrics;
mod policy;
mod repeats;
mod respond;
mod server;
mod tally;
mod tap;
mod tcp;
mod trace;
mod udp;
mod watchdog;

pub use accept::{Acceptor, is_shared};
pub use aliases::Aliases;
pub use gate::Limit;
pub use hosts::Hosts;
pub use listeners::Listeners;
pub use policy::Policy;
pub use respond::Source;
pub use server::{Limits, Server};
pub use tap::{Reader, Seen};
pub use trace::{Hop, Trace, Upstreams};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The largest query that is read. A longer one gets FORMERR.
const MAX_QUERY: usize = 4096;

/// No lock here guards anything that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
