//! Why a name does or does not resolve: `search` picks the questions, `diagnose` turns the server's
//! trace of each into a `report`, and `print` shows that.

mod diagnose;
mod print;
mod report;
mod search;

pub(crate) use self::report::{CauseCode, ExplainRequest, Explanation, Verdict};
pub(crate) use self::search::explain;
