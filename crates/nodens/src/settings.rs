//! What `nodens serve` is told, from flags, a settings file, and the files that those name.
//!
//! `flags` declares every setting once, for the command line and the file alike. `load` reads all
//! inputs, `resolve` turns them into each crate's own settings, and `current` follows their changes.

mod cluster_flags;
mod current;
mod file;
mod flags;
mod hosts;
mod inputs;
mod kube_dns;
mod load;
mod resolv;
mod resolve;
mod routes;
mod values;
mod yaml;

pub(crate) use self::cluster_flags::ClusterFlags;
pub(crate) use self::current::{Current, ReloadMetrics};
pub(crate) use self::flags::Flags;
pub(crate) use self::inputs::read_text;
pub(crate) use self::resolve::Resolved;
pub(crate) use self::values::Upstream;
