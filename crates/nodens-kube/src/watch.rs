//! Following an API server.
//!
//! [`reflector`] starts a [`watcher`] for each [`resource`]. A watcher does the I/O: it sends
//! requests through [`client`], cuts the responses into [`frames`] and hands on the objects.
//! What to ask next, how long to wait and what counts as a sign of life is up to [`state`].

mod backoff;
pub(crate) mod client;
pub(crate) mod failure;
pub(crate) mod frames;
mod gzip;
mod health;
mod json;
mod pods;
mod proxy;
pub(crate) mod reflector;
mod resource;
mod state;
mod transport;
mod watcher;
