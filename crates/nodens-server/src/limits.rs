//! What keeps one client from using up the agent's time, memory or sockets.

pub(crate) mod in_flight;
pub(crate) mod limiter;
pub(crate) mod share;
pub(crate) mod shedding;
pub(crate) mod turns;
pub(crate) mod unsent;
