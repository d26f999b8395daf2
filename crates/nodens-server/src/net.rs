//! The sockets that clients reach, and the threads and tasks that serve them.

pub(crate) mod accept;
pub(crate) mod listeners;
pub(crate) mod mmsg;
pub(crate) mod packet_cache;
mod tcp;
mod udp;
mod watchdog;
