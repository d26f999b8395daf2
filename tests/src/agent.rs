//! One agent on loopback, with its cluster in files.

mod admin;
mod cache;
mod clients;
mod corefile;
mod failure_log;
mod files;
mod forwarding;
mod handover;
mod haproxy;
mod limits;
mod neighbours;
mod outlets;
mod protocol;
mod query_log;
mod reasons;
mod records;
mod route_options;
mod routes;
mod settings;
mod supervisor;
mod upstream_connections;
mod upstream_health;
mod upstream_limits;
mod upstreams;
