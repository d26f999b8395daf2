//! How many sockets the process can afford.

use std::cell::Cell;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit};

/// The limit can change while the process runs, but reading it for each query costs a system call.
const READ_AGAIN_AFTER: Duration = Duration::from_millis(100);

thread_local! {
    static SHARE: Cell<Option<(usize, Instant)>> = const { Cell::new(None) };
}

/// A third of the descriptors that the process may have. Clients' connections get one third, and
/// upstream sockets another.
pub(crate) fn descriptor_share(now: Instant) -> usize {
    if let Some((share, _)) = SHARE.get().filter(|&(_, until)| now < until) {
        return share;
    }
    let (soft, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((u64::MAX, 0));
    let share = usize::try_from(soft / 3).unwrap_or(usize::MAX);
    SHARE.set(Some((share, now + READ_AGAIN_AFTER)));
    share
}
