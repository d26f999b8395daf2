//! The sockets that clients reach, and the threads and tasks that serve them.

pub(crate) mod accept;
mod backlog;
pub(crate) mod listeners;
mod packet_cache;
mod reply_queue;
pub(crate) mod scheduling;
mod send_buffer;
mod tcp;
pub(crate) mod udp;
pub(crate) mod watchdog;
