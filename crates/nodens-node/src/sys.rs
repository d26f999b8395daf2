//! How the kernel is reached.

pub(crate) mod netlink;
pub(crate) mod nftables;
