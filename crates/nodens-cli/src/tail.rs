//! `nodens tail`.

use std::process::ExitCode;

use anyhow::Result;

use super::live_queries::Session;
use crate::output::{self, Output};
use nodens_control::query_line::TailEvent;

#[derive(clap::Args)]
pub struct Args {
    /// Stop after this many queries. Exits with 1 if --for ends it sooner
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    session: Session,
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let mut events = args.session.attach().await?;
    let mut shown = 0;
    let mut unattributed = 0;
    let mut status = ExitCode::SUCCESS;
    while Some(shown) != args.count {
        match events.next().await? {
            None => {
                status = u8::from(args.count.is_some()).into();
                break;
            }
            Some(TailEvent::Missed(count)) => {
                output::note(&format!(
                    "({count} queries came too fast to be shown; a filter helps)"
                ));
            }
            Some(TailEvent::Unattributed(count)) => {
                if unattributed == 0 {
                    output::note("(some queries are not shown, since their pods are not known)");
                }
                unattributed += count;
            }
            Some(TailEvent::Query(line) | TailEvent::Queries(line, _)) => {
                if !args.output.print(&line)? {
                    break;
                }
                shown += 1;
            }
        }
    }
    if unattributed > 0 {
        output::note(&super::live_queries::unattributed(unattributed));
    }
    events.finish()?;
    Ok(status)
}
