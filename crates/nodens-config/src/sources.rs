//! The files that other programs define, and that the settings name.

pub(crate) mod hosts_file;
pub(crate) mod kube_dns;
pub(crate) mod resolv_conf;
