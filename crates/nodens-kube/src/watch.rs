//! Following an API server.

mod backoff;
pub(crate) mod client;
mod frames;
mod health;
mod pods;
pub(crate) mod reflector;
mod resource;
mod watcher;
