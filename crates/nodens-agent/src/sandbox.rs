//! How the server gives up its privileges, before it reads any packet.

mod seccomp;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use landlock::{
    ABI, Access as _, AccessFs, Ruleset, RulesetAttr as _, RulesetCreatedAttr as _, RulesetStatus,
    Scope, path_beneath_rules,
};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Gid, Uid, geteuid, setgroups, setresgid, setresuid};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

/// The user and group that images commonly call `nonroot`.
const NOBODY: u32 = 65532;

/// For the system's CA certificates, the C library's resolver and the process's own metrics. All
/// else comes through the supervisor.
const READABLE: [&str; 5] = ["/etc", "/lib", "/lib64", "/proc", "/usr"];

/// What could not be had on this node.
pub(crate) struct Sandbox {
    pub is_root: bool,
    pub has_landlock: bool,
}

pub(crate) fn enter() -> Result<Sandbox> {
    // Capabilities and Landlock bind only the calling thread, and those that it starts.
    let threads = std::fs::read_dir("/proc/self/task")?.count();
    ensure!(
        threads == 1,
        "the sandbox must be entered before any thread starts"
    );
    enter_with_this_thread()
}

fn enter_with_this_thread() -> Result<Sandbox> {
    drop_user_and_capabilities().context("cannot give up the server's privileges")?;
    // A terminal's Ctrl-C then reaches the supervisor alone, and the server cannot type into that terminal.
    nix::unistd::setsid()?;
    // It was started as /proc/self/exe.
    prctl::set_name(c"nodens-server")?;
    // After the change of user, which would clear it.
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    prctl::set_no_new_privs()?;
    let has_landlock = restrict_files().context("cannot apply Landlock")?;
    seccomp::apply().context("cannot apply the seccomp filter")?;
    Ok(Sandbox {
        is_root: geteuid().is_root(),
        has_landlock,
    })
}

fn drop_user_and_capabilities() -> Result<()> {
    // Without KILL, the supervisor could not end a server of another user.
    let needed = CapabilitySet::SETUID | CapabilitySet::SETGID | CapabilitySet::KILL;
    if geteuid().is_root() && capabilities(None)?.effective.contains(needed) {
        let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        let changed = setgroups(&[])
            .and_then(|()| setresgid(group, group, group))
            .and_then(|()| setresuid(user, user, user));
        // A user namespace may have no other user. The caller reports that the server is still root.
        if !matches!(changed, Err(nix::Error::EPERM | nix::Error::EINVAL)) {
            changed?;
        }
    }
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    Ok(set_capabilities(None, none)?)
}

/// Returns whether the kernel has Landlock.
fn restrict_files() -> Result<bool> {
    let mut readable = Vec::from(READABLE.map(PathBuf::from));
    // It is often a link to a file that is renewed by renaming, so that one's folder must be readable.
    let resolv_conf = Path::new("/etc/resolv.conf").canonicalize();
    readable.extend(
        resolv_conf
            .ok()
            .and_then(|file| Some(file.parent()?.to_owned())),
    );
    readable.extend(
        std::env::var_os("SSL_CERT_DIR")
            .iter()
            .flat_map(std::env::split_paths),
    );
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V6))?
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .add_rules(path_beneath_rules(
            readable,
            AccessFs::ReadFile | AccessFs::ReadDir,
        ))?
        .restrict_self()?;
    Ok(status.ruleset != RulesetStatus::NotEnforced)
}

#[cfg(test)]
mod tests;
