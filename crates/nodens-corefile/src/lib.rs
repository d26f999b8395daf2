//! A Corefile, as nodens's settings.
//!
//! CoreDNS gives a question to the server block with the longest matching zone, and there to a chain
//! of plugins whose order is fixed. nodens has tables in their place. So directives are not
//! translated one by one: the Corefile is read whole, and then asked what it does in each zone that
//! it mentions.
//!
//! | Step | Module |
//! | --- | --- |
//! | Text to directives | `caddyfile`, and `imports` with the `files` beside it |
//! | Directives to what they mean | `plugins`, for each of the `servers` |
//! | What is answered before any route | `cluster`, `aliases` and `static_names` |
//! | What each zone gets | `routes`, and `clients` for who may ask and what is logged |
//! | Keeping only what loads | `draft` |
//! | The result, and its printed form | `translation` |

mod aliases;
mod caddyfile;
mod clients;
mod cluster;
mod draft;
mod files;
mod imports;
mod pattern;
mod plugins;
mod routes;
mod servers;
mod static_names;
#[cfg(test)]
mod tests;
mod translation;
mod zone;

use nodens_wire::Name;

use self::cluster::Cluster;
use self::draft::Draft;
pub use self::files::{CUSTOM, ConfigMaps, Files, Mount};
use self::servers::Servers;
pub use self::translation::{CLUSTER_OPTIONS, Fault, Settings, Translation};
use self::zone::Zone;

/// `domain` is the one in pods' search paths. It chooses among a Corefile's cluster domains, and
/// applies if the Corefile has none, as a node cache's has not.
pub fn translate(text: &str, files: &Files, domain: &Name) -> Result<Translation, Fault> {
    let expanded = imports::expand(text, files)?;
    let mut draft = Draft::new(expanded.remarks);
    let domain = Zone::parse(&domain.to_string()).unwrap_or_default();
    let servers = Servers::read(&expanded.blocks, files, &domain, &mut draft)?;
    let cluster = Cluster::translate(&servers, &domain, &mut draft);
    aliases::translate(&servers, &cluster, &mut draft);
    let mounts = static_names::translate(&servers, &mut draft);
    routes::translate(&servers, &cluster, &mut draft);
    clients::translate(&servers, &mut draft);
    draft.finish(mounts, cluster.plugin.map(|_| cluster.domain.to_string()))
}
