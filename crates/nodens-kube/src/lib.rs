//! Where the zone comes from: [`Live`] follows an API server, and [`read_files`] reads manifests.
//!
//! The API is read in protobuf, into structs that have only the fields DNS needs. Files are read
//! into k8s-openapi's types and from there into those same structs, so one piece of code (`convert`)
//! decides what an object means.

mod convert;
mod files;
mod live;
mod proto;

pub use files::{BadFile, read_files};
pub use live::{Api, BadApi, Live, Slices, WatchOptions};

/// Seconds since 1970, for the SOA's serial.
fn unix_now() -> u32 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs().try_into().unwrap_or(u32::MAX))
}

/// Gives freed memory back to the system. By itself, glibc does so only at the end of its heap.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "no crate of ours wraps this call"))]
fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and locks each arena as `free` does.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
