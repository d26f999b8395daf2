//! The DNS server.
//!
//! `nodens-resolve` decides between a reply and a question for the forwarder. `request` takes
//! one query through that and its client's account. In `net`, UDP workers are plain threads that handle
//! batches of datagrams; TCP connections and misses run on the caller's runtime, which must have
//! one thread. Make a [`Server`], and give it to [`Listeners`].

mod clients;
mod descriptors;
mod mmsg;
mod net;
mod request;
mod server;
mod sync_wait;
mod telemetry;

pub use clients::Clients;
pub use net::accept::{Acceptor, bind_tcp, is_shared};
pub use net::listeners::Listeners;
pub use net::scheduling::ask_for_short_slices;
pub use net::udp::bind_udp;
pub use net::watchdog::HUNG_EXIT_STATUS;
pub use server::Server;
pub use telemetry::failures::Failure;
pub use telemetry::metrics::Totals;
pub use telemetry::tap::{ClientTest, QueryBatch, QueryEvent, QueryKind, Subscriber, Subscription};

/// The largest query that is read. A longer one gets FORMERR.
const MAX_QUERY: usize = 4096;
