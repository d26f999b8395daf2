//! What `nodens serve` is told, from flags, a settings file, and the files that those name.
//!
//! `settings` declares every setting once. `flags` and `file` read what was set, each as a `layer`.
//! `load` lays those over the defaults, `build` turns the result into each crate's own settings, and
//! `reload` follows changes. `reference` holds the docs and the chart to the declarations.

mod build;
mod digest;
mod discovery;
mod early;
mod file;
mod flags;
mod hosts;
mod inputs;
mod layer;
mod load;
mod plain;
mod query_log;
#[cfg(test)]
mod reference;
mod reload;
mod routes;
mod settings;
mod sources;
mod summary;
mod trial;
mod values;
mod yaml;
mod zone;

pub use build::{Config, StartupConfig, ZoneSource};
pub use discovery::service_address_from_env;
pub use early::EarlySettings;
pub use flags::{ClusterFlags, Flags};
pub use inputs::read_text;
pub use plain::filter::EventFilter;
pub use plain::forward::{ForwardConfig, Order, Protocol, RouteSpec, Target};
pub use plain::limits::{Limit, Limits};
pub use plain::node::{LOCAL_V4, LOCAL_V6, NodeConfig, is_node_local};
pub use plain::tls::{BadTls, Tls};
pub use plain::watch::{Slices, WatchOptions};
pub use reload::{ConfigWatcher, ReloadMetrics};
pub use routes::upstream_list;
pub use settings::{default_socket_path, socket_help};
pub use trial::try_settings;
pub use values::{LogFormat, LogLevel, ServerAddress};
