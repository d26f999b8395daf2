//! Network namespaces. A thread's children, threads and processes alike, start in its namespace.

use std::fs::File;
use std::os::fd::AsRawFd as _;
use std::process::Command;

use nix::sched::{CloneFlags, setns, unshare};

use super::run;

/// Runs a shell script, which must succeed.
#[track_caller]
pub(crate) fn sh(script: &str) -> String {
    run(
        Command::new("bash").args(["-euo", "pipefail", "-c", script]),
        "",
    )
}

pub(crate) struct Namespace(pub File);

impl Namespace {
    /// An empty one, with `lo` up.
    pub(crate) fn new() -> Self {
        let make = || {
            unshare(CloneFlags::CLONE_NEWNET).expect("this test needs root");
            sh("ip link set lo up");
            Self(File::open("/proc/thread-self/ns/net").unwrap())
        };
        std::thread::spawn(make).join().unwrap()
    }

    pub(crate) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Moves the calling thread there for good.
    pub(crate) fn enter(&self) {
        setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
    }

    pub(crate) fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let entered = || {
            self.enter();
            work()
        };
        std::thread::scope(|scope| scope.spawn(entered).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
