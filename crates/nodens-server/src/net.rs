//! The sockets that clients reach, and the threads and tasks that serve them.

pub(crate) mod accept;
pub(crate) mod listeners;
pub(crate) mod mmsg;
mod outbox;
pub(crate) mod packet_cache;
pub(crate) mod scheduling;
mod send_buffer;
mod share;
mod shedding;
mod tcp;
pub(crate) mod turns;
mod udp;
pub(crate) mod unsent;
mod watchdog;
