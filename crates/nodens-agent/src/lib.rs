//! The agent: `nodens serve`, and the few commands that run beside it on a node. Linux only.
//!
//! In the server, `run` makes the parts, and `main_loop` keeps them in step with the settings. With
//! `--node-setup` or `--supervise`, the server is the child of a `supervisor`: it enters a `sandbox`,
//! and asks for whatever needs `privileges`. The other commands reach an agent only through its
//! private socket.

mod acl_check;
mod admin;
mod clients;
mod commands;
mod connections;
mod control_server;
mod credentials;
mod domain_check;
mod failed_start;
mod handover;
mod lifecycle;
mod logging;
mod main_loop;
mod memory;
mod metrics;
mod namespace_metrics;
mod observer;
mod peer;
mod privileges;
mod protocol;
mod query_log;
mod readiness;
mod redirect;
mod reload;
mod run;
mod sandbox;
mod scrapes;
mod server_names;
mod signals;
mod sockets;
mod status;
mod supervisor;
mod tail;
mod threads;

pub use commands::Command;
pub use run::fail_open_before_exiting;
