//! The agent: `nodens serve`, and the few commands that run beside it on a node. Linux only.
//!
//! `run` makes the parts, and `supervisor` keeps them in step with the settings. The other commands
//! reach an agent only through its private socket.

mod admin;
mod clients;
mod commands;
mod connections;
mod control_server;
mod domain_check;
mod first_set_up;
mod lifecycle;
mod logging;
mod memory;
mod metrics;
mod namespace_metrics;
mod node_worker;
mod observer;
mod query_log;
mod readiness;
mod reload;
mod run;
mod scrapes;
mod server_names;
mod signals;
mod status;
mod supervisor;
mod tail;

pub use commands::Command;
pub use first_set_up::fail_open_before_exiting;
