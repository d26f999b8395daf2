//! The log, on standard error.

use std::io::{IsTerminal as _, stderr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nodens_config::{LogFormat, LogLevel};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt as _;
use tracing_subscriber::util::SubscriberInitExt as _;
use tracing_subscriber::{Layer as _, fmt};

/// Whether standard error is a log, rather than a person's terminal.
static SERVING: AtomicBool = AtomicBool::new(false);

pub(crate) fn init((format, verbosity): (LogFormat, LogLevel)) {
    let level = match verbosity {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    SERVING.store(true, Relaxed);
    // A log that nobody reads any more must not stop the answers.
    let lines = fmt::layer()
        .with_writer(stderr)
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
}

/// For commands that a person runs: only the warnings about their files, and no time.
pub(crate) fn init_warnings() {
    let lines = fmt::layer()
        .with_writer(stderr)
        .with_target(false)
        .without_time()
        .with_ansi(stderr().is_terminal());
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("nodens_kube::files", Level::WARN))
        .init();
}

/// Reports the error that ends the process, in the log if there is one.
pub(crate) fn fatal(error: &anyhow::Error) {
    if SERVING.load(Relaxed) {
        tracing::error!("{error:#}");
    } else {
        eprintln!("nodens: {error:#}");
    }
}
