//! The built binary, seen from outside.
//!
//! A test that needs more than Rust is marked as ignored, with what it needs. `scripts/test`
//! installs that, and runs them all.
//!
//! A comment such as `coredns/coredns#1416` names the public thread in which people met the fault
//! that the test guards against.
#![cfg(test)]

mod agent;
mod api;
mod chart;
mod cluster;
mod conformance;
mod docs;
mod node;
mod promises;
mod support;
mod tools;
