//! Where the zone comes from: [`Reflector`] follows an API server, and [`read_files`] reads manifests.
//!
//! The API is read in protobuf, into structs that have only the fields DNS needs. Files are read
//! into the same structs, so one piece of code for each of the `kinds` decides what an object means.

mod files;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod kinds;
mod proto;
pub mod source;
mod tree;
mod user_client;
mod watch;

pub use files::{BadFile, read_files, read_list};
pub use user_client::{ApiError, Exec, UserClient};
pub use watch::client::{Api, BadApi};
pub use watch::reflector::Reflector;

/// Seconds since 1970, for the SOA's serial.
fn unix_now() -> u32 {
    std::time::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_secs().try_into().unwrap_or(u32::MAX))
}
