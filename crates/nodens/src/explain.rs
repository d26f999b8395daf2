//! Why a name does or does not resolve: `search` picks the questions, `diagnose` turns the server's
//! trace of each into a `report`, `cross_check` adds what the cluster's DNS says, and `print` shows that.

mod cross_check;
mod diagnose;
mod print;
mod report;
mod search;

pub(crate) use self::report::{CauseCode, ExplainRequest, Explanation, Verdict};
pub(crate) use self::search::explain;
