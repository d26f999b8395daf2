//! Why a name does or does not resolve.
//!
//! `search` picks the questions that a pod would ask, `trace` puts each to the code that answers
//! real queries, `diagnose` turns that into an explanation, and `cross_check` adds what the
//! cluster's DNS says. An agent runs this for `nodens explain`, and so can the command itself.

mod corefile;
mod cross_check;
mod diagnose;
mod policy;
mod search;
mod trace;

pub use search::explain;
pub use trace::{Resolver, Trace, TraceMode};
