//! What the settings come to, as plain data. Each crate that does I/O takes its part from here.

pub(crate) mod filter;
pub(crate) mod forward;
pub(crate) mod limits;
pub(crate) mod node;
pub(crate) mod tls;
pub(crate) mod watch;
