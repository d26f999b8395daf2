//! What CoreDNS's Corefile does to which names.
//!
//! To translate a rule, one needs all of its meaning. To know which names it touches, its zones and
//! its pattern are enough. So the agent sends those names to CoreDNS, and answers the others itself.
//!
//! | Step | Module |
//! | --- | --- |
//! | Text to directives, with the files that they name | `caddyfile` and `source` |
//! | Directives to rules | `block` and its `plugins` |
//! | Who answers a name, and who may ask | `decision` and `acl` |
//! | Settings in place of a Corefile that is going away | `translate` |

mod acl;
mod block;
mod caddyfile;
mod corefile;
mod decision;
mod pattern;
mod plugins;
mod source;
#[cfg(test)]
mod tests;
mod translate;
mod zones;

pub use self::acl::AclAction;
pub use self::caddyfile::{Fault, Line};
pub use self::corefile::{Agent, Corefile};
pub use self::decision::Decision;
pub use self::plugins::Setting;
pub use self::source::{Files, Source};
pub use self::translate::{Remark, Settings, Translation, translate};
