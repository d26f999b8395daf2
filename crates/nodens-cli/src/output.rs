//! What the commands print.
//!
//! A reader may leave early, as `head` does. That only discards the rest of the output, and never
//! changes an exit status. So standard output goes through [`print`], and standard error through
//! [`note`], where the standard library's macros would panic.

use std::fmt::Display;
use std::io::{self, Write as _};

use anstream::AutoStream;
use anyhow::{Context as _, Result};
use serde::Serialize;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::layer::SubscriberExt as _;
use tracing_subscriber::util::SubscriberInitExt as _;

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Output {
    /// How to print the result
    #[arg(
        short = 'o',
        long = "output",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Output {
    pub(crate) fn is_json(self) -> bool {
        self.format == Format::Json
    }

    /// JSON is one line, so that a stream of them is easy to read. Returns as [`print`] does.
    pub(crate) fn print(self, value: &(impl Serialize + Display)) -> Result<bool> {
        let text = if self.is_json() {
            serde_json::to_string(value)?
        } else {
            value.to_string()
        };
        print(&format!("{}\n", text.trim_end()))
    }
}

/// Writes to standard output. Returns whether anything still reads it, so that a stream can end.
pub fn print(text: &str) -> Result<bool> {
    // On Windows, this makes the console obey escape sequences.
    let mut stdout = AutoStream::always_ansi(io::stdout());
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if reader_has_left(&error) => Ok(false),
        written => written
            .map(|()| true)
            .context("cannot write to standard output"),
    }
}

fn reader_has_left(error: &io::Error) -> bool {
    /// One of Windows's codes for that, which the standard library does not count as `BrokenPipe`.
    const ERROR_PIPE_NOT_CONNECTED: i32 = 233;
    error.kind() == io::ErrorKind::BrokenPipe
        || (cfg!(windows) && error.raw_os_error() == Some(ERROR_PIPE_NOT_CONNECTED))
}

/// Writes a line to standard error.
pub(crate) fn note(line: &str) {
    write_stderr(&format!("{line}\n"));
}

pub(crate) fn write_stderr(text: &str) {
    // There is nowhere to report a failure.
    let _ = anstream::stderr().write_all(text.as_bytes());
}

/// Shows the warnings about the user's files on standard error.
pub(crate) fn show_warnings() {
    let lines = fmt::layer()
        .with_writer(anstream::stderr)
        .log_internal_errors(false)
        .with_target(false)
        .without_time();
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("nodens_kube::files", Level::WARN))
        .init();
}
