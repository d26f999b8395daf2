//! Every command but `serve`.

pub(crate) mod check_config;
pub(crate) mod compare;
pub(crate) mod explain;
pub(crate) mod flush;
mod live_queries;
pub(crate) mod preflight;
pub(crate) mod probe;
pub(crate) mod relay;
pub(crate) mod status;
pub(crate) mod tail;
pub(crate) mod teardown;
pub(crate) mod test_dns;
pub(crate) mod top;

use std::fmt::Display;
use std::io::{self, Write as _};

use serde::Serialize;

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
    fn is_json(self) -> bool {
        self.format == Format::Json
    }

    /// JSON is one line, so that a stream of them is easy to read.
    fn print(self, value: &(impl Serialize + Display)) -> io::Result<()> {
        let text = if self.is_json() {
            serde_json::to_string(value)?
        } else {
            value.to_string()
        };
        writeln!(io::stdout(), "{}", text.trim_end())
    }
}
