//! What `nodens serve` is told, from flags, a settings file, and the files that those name: text in,
//! plain configuration out.
//!
//! `settings` declares every setting once. `flags` and `file` read what was set. `load` applies that
//! to the defaults, and `build` turns the result into the types in `plain`, which the other crates
//! take. [`ActiveSettings`] holds one such result. `reference` keeps the docs and the chart in step
//! with the declarations.

mod active;
mod build;
mod corefile;
mod declare;
mod digest;
mod discovery;
mod early;
mod file;
mod flags;
mod hosts;
mod load;
mod machine;
mod plain;
mod query_log;
#[cfg(test)]
mod reference;
mod routes;
mod settings;
mod sources;
mod spelling;
mod summary;
#[cfg(test)]
mod tests;
mod text;
mod values;
mod yaml;
mod zone;

pub use active::{ActiveSettings, try_settings};
pub use build::{Config, ProcessConfig, StartupConfig, ZoneSource};
pub use corefile::{CorefileFolder, CorefileState, is_valid, named_by_corefile};
pub use discovery::{Discovered, service_address_from_env};
pub use early::{EarlySettings, NamedFiles, named_files};
pub use flags::{ClusterFlags, Flags};
pub use load::Machine;
pub use plain::filter::EventFilter;
pub use plain::forward::{ForwardConfig, Order, Protocol, RouteSpec, Target};
pub use plain::limits::{Limit, Limits};
pub use plain::node::{FAIL_OPEN_TTL, LOCAL_V4, LOCAL_V6, NodeConfig, is_node_local};
pub use plain::tls::Tls;
pub use plain::watch::{Slices, WatchOptions};
pub use routes::upstream_list;
pub use text::{Disk, FileSystem, file_names, read_text, text_of};
pub use values::{LogFormat, LogLevel, ServerAddress};
