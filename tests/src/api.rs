//! One agent on loopback, watching a real API server.

mod faults;
mod watching;
