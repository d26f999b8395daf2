//! `nodens preflight`: `survey` reads the cluster, and `advise` turns that into values and findings.

mod advise;
mod listen;
mod network;
mod node_cache;
mod pod_spec;
mod policies;
mod report;
mod rules;
mod sizing;
mod survey;

use std::process::ExitCode;

use anyhow::Result;

use self::report::Level;
use crate::fleet::Access;
use crate::output::{self, Output, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let api = args.access.connect().await?;
    let report = advise::advise(&survey::survey(&api).await?);
    if args.output.is_json() {
        args.output.print(&report)?;
    } else {
        print(&report.values_file()?)?;
        output::write_stderr(&report.to_string());
    }
    Ok(ExitCode::from(u8::from(report.count(Level::Harm) > 0)))
}
