//! The DNS server.
//!
//! `resolve` decides, with no I/O, between a reply and a question for the forwarder. `request` takes
//! one query through that and the limits. In `net`, UDP workers are plain threads that handle
//! batches of datagrams; TCP connections and misses run on the caller's runtime, which must have
//! one thread. Make a [`Server`], and give it to [`Listeners`].

#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod in_flight;
mod limiter;
mod net;
mod request;
mod resolve;
mod server;
mod telemetry;
mod trace;

pub use limiter::Limit;
pub use net::accept::{Acceptor, is_shared};
pub use net::listeners::Listeners;
pub use net::scheduling::ask_for_short_slices;
pub use resolve::config::ServerConfig;
pub use resolve::dns64::Dns64Prefix;
pub use resolve::hosts::Hosts;
pub use resolve::respond::{Hop, Source};
pub use resolve::rewrites::Rewrites;
pub use resolve::route_rules::{RouteAction, RouteRule, RouteRules};
pub use resolve::special::SpecialNames;
pub use server::{Limits, Server};
pub use telemetry::filter::EventFilter;
pub use telemetry::metrics::Totals;
pub use telemetry::tap::{Names, QueryEvent, Subscription};
pub use trace::{Trace, TraceMode};

/// The largest query that is read. A longer one gets FORMERR.
const MAX_QUERY: usize = 4096;
