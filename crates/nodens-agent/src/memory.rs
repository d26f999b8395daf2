//! What the allocator keeps.

/// Has large blocks go back to the system when they are freed. Left alone, glibc raises this limit
/// to the largest block freed so far, and then holds on to each hosts table that a reload replaces.
pub(crate) fn return_large_blocks() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "mallopt has no safe wrapper")]
    for (option, bytes) in [
        (nix::libc::M_MMAP_THRESHOLD, 1 << 20),
        (nix::libc::M_TRIM_THRESHOLD, 2 << 20),
    ] {
        // SAFETY: it takes two integers, and is called before any other thread is started.
        unsafe { nix::libc::mallopt(option, bytes) };
    }
}

/// Gives back the free pages that lie between those in use, as after the first list.
pub(crate) fn trim() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "malloc_trim has no safe wrapper")]
    // SAFETY: it takes an integer, and the allocator's own locks.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
