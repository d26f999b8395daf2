//! How the kernel is reached.

pub(crate) mod command;
pub(crate) mod netlink;
pub(crate) mod nftables;
pub(crate) mod owned_table;
pub(crate) mod sockets;
