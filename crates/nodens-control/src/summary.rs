//! The lines in which an agent sums up its failures. They have the fields `workload`, `name`,
//! `reason` and `count`, and `policy` if a DNS policy is the cause.

pub const MESSAGE: &str = "summary";
/// In place of a name, for the queries whose names found no room.
pub const LEFT_OUT: &str = "(left out)";
