//! One agent on loopback, watching a real API server.

mod faults;
mod services_only;
mod watching;
