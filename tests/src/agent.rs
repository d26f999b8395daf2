//! One agent on loopback, with its cluster in files.

mod admin;
mod files;
mod forwarding;
mod handover;
mod protocol;
mod records;
