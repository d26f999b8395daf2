//! Getting a core soon on a node where every core is wanted.
#![expect(
    unsafe_code,
    reason = "neither nix nor rustix has these two system calls"
)]

use std::time::Duration;

use nix::libc;

/// The least that the kernel takes.
const SLICE: Duration = Duration::from_micros(100);

/// Makes the calling thread, and those that it starts, run sooner after they wake, for no greater
/// share of the time. It needs no privilege. Linux before 6.12 ignores it.
pub fn ask_for_short_slices() {
    // SAFETY: it is plain C data, for which zero bytes are valid.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    let size = size_of_val(&attributes);
    // SAFETY: the kernel writes at most `size` bytes to `attributes`.
    let read = unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) };
    // A policy or priority that the operator has chosen stays.
    if read == 0 && attributes.sched_policy == libc::SCHED_OTHER.unsigned_abs() {
        attributes.sched_runtime = SLICE.subsec_nanos().into();
        // SAFETY: the kernel only reads `attributes`, whose size it has just filled in.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
    }
}
