//! How the kernel is reached.

pub(crate) mod command;
pub(crate) mod netlink;
pub(crate) mod nftables;
