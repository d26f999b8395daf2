//! The system calls that the server may not make.
//!
//! It lists what is denied. A list of what is allowed would break whenever the C library changes.

use std::collections::BTreeMap;

use anyhow::Result;
use nix::libc;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, apply_filter, sock_filter,
};

/// It has this number on every architecture, but the `libc` crate has it only for some.
const SYS_FCHMODAT2: i64 = 452;

#[rustfmt::skip]
const DENIED: &[i64] = &[
    // Running programs.
    libc::SYS_execve, libc::SYS_execveat,
    #[cfg(target_arch = "x86_64")] libc::SYS_fork,
    #[cfg(target_arch = "x86_64")] libc::SYS_vfork,
    // Reaching into other processes, or signalling them.
    libc::SYS_ptrace, libc::SYS_process_vm_readv, libc::SYS_process_vm_writev,
    libc::SYS_pidfd_open, libc::SYS_pidfd_getfd, libc::SYS_pidfd_send_signal,
    libc::SYS_kill, libc::SYS_tkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo,
    // Mounts and namespaces.
    libc::SYS_mount, libc::SYS_umount2, libc::SYS_pivot_root, libc::SYS_chroot,
    libc::SYS_fsopen, libc::SYS_fspick, libc::SYS_fsmount, libc::SYS_open_tree, libc::SYS_move_mount,
    libc::SYS_mount_setattr, libc::SYS_unshare, libc::SYS_setns,
    // Large parts of the kernel that a DNS server has no use for. io_uring would also get round this filter.
    libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_io_uring_setup, libc::SYS_userfaultfd,
    libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key,
    // New listeners, and Unix sockets, which could reach the node's daemons.
    libc::SYS_listen, libc::SYS_socketpair,
    // Changing a file's mode, which Landlock does not cover.
    libc::SYS_fchmod, libc::SYS_fchmodat, SYS_FCHMODAT2,
    #[cfg(target_arch = "x86_64")] libc::SYS_chmod,
];

/// A rule that matches if all of its arguments compare so with their values.
fn when(conditions: &[(u8, SeccompCmpOp, libc::c_int)]) -> Result<SeccompRule> {
    let conditions = conditions.iter().map(|(argument, compares, value)| {
        let value = value.cast_unsigned().into();
        SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, compares.clone(), value)
    });
    Ok(SeccompRule::new(conditions.collect::<Result<_, _>>()?)?)
}

pub(super) fn apply() -> Result<()> {
    let mut rules: BTreeMap<_, _> = DENIED.iter().map(|&call| (call, Vec::new())).collect();
    // Only TCP and UDP: no netlink, packet, raw or Unix socket. Those that are raw also need a capability.
    let other_family = when(&[(0, Ne, libc::AF_INET), (0, Ne, libc::AF_INET6)])?;
    let other_protocol = when(&[
        (2, Ne, 0),
        (2, Ne, libc::IPPROTO_TCP),
        (2, Ne, libc::IPPROTO_UDP),
    ])?;
    let raw = when(&[(1, MaskedEq(0xf), libc::SOCK_RAW)])?;
    rules.insert(libc::SYS_socket, vec![other_family, other_protocol, raw]);
    // Only threads, since another process would outlive the supervisor. So would one without its death signal.
    let thread = u64::from(libc::CLONE_THREAD.cast_unsigned());
    rules.insert(libc::SYS_clone, vec![when(&[(0, MaskedEq(thread), 0)])?]);
    rules.insert(
        libc::SYS_prctl,
        vec![when(&[(0, Eq, libc::PR_SET_PDEATHSIG)])?],
    );
    // A panic raises a signal in the process itself.
    let own = std::process::id().cast_signed();
    rules.insert(libc::SYS_tgkill, vec![when(&[(0, Ne, own)])?]);

    let denied = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, denied, architecture)?;
    apply_filter(&BpfProgram::try_from(filter)?)?;
    Ok(apply_filter(&unknown_calls()?)?)
}

/// Makes the kernel seem to lack two things that would get round the filter above: the x32 numbers
/// of all calls, and `clone3`, whose flags no filter can read. The C library then uses `clone`.
fn unknown_calls() -> Result<BpfProgram> {
    const FIRST_X32_CALL: u32 = 0x4000_0000;
    let step = |code: u32, k, jt, jf| {
        anyhow::Ok(sock_filter {
            code: code.try_into()?,
            jt,
            jf,
            k,
        })
    };
    Ok(vec![
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, 0)?,
        step(
            libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K,
            FIRST_X32_CALL,
            1,
            0,
        )?,
        step(
            libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K,
            libc::SYS_clone3.try_into()?,
            0,
            1,
        )?,
        step(
            libc::BPF_RET,
            libc::SECCOMP_RET_ERRNO | libc::ENOSYS.cast_unsigned(),
            0,
            0,
        )?,
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0)?,
    ])
}
