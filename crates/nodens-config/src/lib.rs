//! What `nodens serve` is told, from flags, a settings file, and the files that those name.
//!
//! `settings` declares every setting once, for the command line and the file alike. `load` reads all
//! inputs, `build` turns them into each crate's own settings, and `reload` follows their changes.

mod build;
mod discovery;
mod file;
mod flags;
mod inputs;
mod load;
mod reload;
mod routes;
mod settings;
mod sources;
mod values;
mod yaml;

pub use build::{Config, StartupConfig, ZoneSource};
pub use discovery::service_address_from_env;
pub use flags::ClusterFlags;
pub use inputs::read_text;
pub use reload::{ConfigWatcher, ReloadMetrics};
pub use routes::upstream_list;
pub use settings::Flags;
pub use values::{LogFormat, LogLevel, ServerAddress};
