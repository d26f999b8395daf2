//! The little that the settings take from the machine. Only an agent needs it, so only Linux has it.

#[cfg(target_os = "linux")]
pub(crate) fn host_name() -> Option<String> {
    let system = nix::sys::utsname::uname().ok()?;
    system.nodename().to_str().map(str::to_owned)
}

#[cfg(target_os = "linux")]
pub(crate) fn interface_index(name: &str) -> Option<u32> {
    nix::net::if_::if_nametoindex(name).ok()
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn host_name() -> Option<String> {
    None
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn interface_index(_: &str) -> Option<u32> {
    None
}
