//! What the commands print.

use std::fmt::Display;
use std::io::{self, IsTerminal as _, Write as _, stderr};

use serde::Serialize;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::layer::SubscriberExt as _;
use tracing_subscriber::util::SubscriberInitExt as _;

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Output {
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

    /// JSON is one line, so that a stream of them is easy to read.
    pub(crate) fn print(self, value: &(impl Serialize + Display)) -> io::Result<()> {
        let text = if self.is_json() {
            serde_json::to_string(value)?
        } else {
            value.to_string()
        };
        writeln!(io::stdout(), "{}", text.trim_end())
    }
}

/// Shows the warnings about the user's files on standard error.
pub(crate) fn show_warnings() {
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
