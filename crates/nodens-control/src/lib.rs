//! The agent's private socket: one line of JSON in, lines of JSON out.
//!
//! It is a file in the pod, not a port. On the host's network, an old pod could answer a new pod's
//! probe, and anyone could read who asks what.

pub mod client;
pub mod explanation;
pub mod identity;
pub mod protocol;
pub mod query_line;
pub mod status;
