//! One agent on loopback, watching a real API server.

mod faults;
mod https_proxy;
mod services_only;
mod watching;
