//! The built binary, seen from outside. `scripts/test` installs what these tests need.
//!
//! A test named `report_N_...` guards against a fault that people met in another DNS server; its
//! comment names the public thread.
#![cfg(test)]

mod agent;
mod api;
mod chart;
mod cluster;
mod conformance;
mod node;
mod promises;
mod support;
mod tools;
