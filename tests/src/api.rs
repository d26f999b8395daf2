//! One agent on loopback, watching a real API server.

mod faults;
mod headless_only;
mod https_proxy;
mod pings;
mod policies;
mod services_only;
mod syncing;
mod watching;
