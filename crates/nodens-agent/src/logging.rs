//! The log, on standard error.

mod queue;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{IsTerminal as _, stderr};
use std::sync::{Arc, OnceLock};

use nodens_config::{LogFormat, LogLevel};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt as _;
use tracing_subscriber::util::SubscriberInitExt as _;
use tracing_subscriber::{Layer as _, fmt};

pub(crate) use self::queue::Queue;

/// Set where standard error is a log, rather than a person's terminal.
static QUEUE: OnceLock<Arc<Queue>> = OnceLock::new();

/// Lines wait in the queue until [`Queue::start`].
pub(crate) fn init((format, verbosity): (LogFormat, LogLevel)) -> Arc<Queue> {
    let level = match verbosity {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    let queue = Arc::new(Queue::new(stderr()));
    QUEUE.get_or_init(|| Arc::clone(&queue));
    let lines = fmt::layer()
        .with_writer(Arc::clone(&queue))
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // Only our own crates: kube would repeat each failed request, with no limit.
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("nodens", level))
        .init();
    // The standard hook would wait for a blocked log for ever, and the node could not fail open.
    std::panic::set_hook(Box::new(|panic| {
        let trace = Backtrace::capture();
        let backtrace = (trace.status() == BacktraceStatus::Captured).then(|| trace.to_string());
        tracing::error!(thread = std::thread::current().name(), backtrace, "{panic}");
        flush();
        // A release build would abort here anyway. A debug build would unwind, and carry on.
        std::process::abort();
    }));
    queue
}

/// Gives the last lines before an exit a moment to get out.
pub(crate) fn flush() {
    if let Some(queue) = QUEUE.get()
        && queue.start().is_ok()
    {
        queue.await_written();
    }
}

/// Reports the error that ends the process, in the log if there is one.
pub(crate) fn fatal(error: &anyhow::Error) {
    if QUEUE.get().is_some() {
        tracing::error!("{error:#}");
    } else {
        eprintln!("nodens: {error:#}");
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt as _;
    use std::process::{Command, Stdio};

    use nix::sys::signal::Signal;

    use super::*;

    /// The log and the hook belong to a whole process, so the test runs itself in another.
    #[test]
    fn a_panic_reaches_the_log_and_does_not_wait_for_a_blocked_one() {
        const LINES: &str = "NODENS_TEST_LINES";
        if let Ok(lines) = std::env::var(LINES) {
            init((LogFormat::Text, LogLevel::Info)).start().unwrap();
            for line in 0..lines.parse::<u32>().unwrap() {
                tracing::info!(line);
            }
            panic!("last words");
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--nocapture", "a_panic_reaches_the_log"]);
        let read = child.env(LINES, "1000").output().unwrap();
        assert!(String::from_utf8_lossy(&read.stderr).contains("last words"));

        let (_unread, log) = std::io::pipe().unwrap();
        child.env(LINES, "10000").stdout(Stdio::null()).stderr(log);
        assert_eq!(
            child.status().unwrap().signal(),
            Some(Signal::SIGABRT as i32)
        );
    }
}
