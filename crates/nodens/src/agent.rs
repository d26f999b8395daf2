//! `nodens serve`: the daemon. The other commands reach it only through its control socket.

mod admin;
mod clients;
mod connections;
mod control_server;
mod domain_check;
mod first_set_up;
mod lifecycle;
mod memory;
mod metrics;
mod namespace_metrics;
mod node_worker;
mod observer;
mod query_log;
mod readiness;
mod run;
mod scrapes;
mod server_names;
mod status;
mod supervisor;

pub(crate) use self::first_set_up::fail_open_before_exiting;
pub(crate) use self::run::run;
