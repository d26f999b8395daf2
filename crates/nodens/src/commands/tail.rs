//! `nodens tail`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result};
use tokio::time::Instant;

use super::Output;
use crate::control::client::{ControlSocket, Replies};
use crate::control::protocol::Request;
use crate::control::query_line::{QueryFilter, TailEvent};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    session: Session,
    /// Stop after this many queries. Exits with 1 if --for ends it sooner
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    output: Output,
}

/// What `tail` and `top` share.
#[derive(clap::Args)]
pub(super) struct Session {
    #[command(flatten)]
    filter: QueryFilter,
    /// Stop after this long, such as 30s
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
    pub length: Option<Duration>,
    #[command(flatten)]
    socket: ControlSocket,
}

pub(super) struct Events {
    replies: Replies,
    ends: Instant,
    stop: std::pin::Pin<Box<dyn Future<Output = ()>>>,
}

impl Session {
    pub(super) async fn attach(&self) -> Result<Events> {
        const FOR_EVER: Duration = Duration::from_hours(24 * 365);
        let stop = Box::pin(crate::signals::stop_signal()?);
        let mut replies = self
            .socket
            .send(&Request::Tail(self.filter.clone()))
            .await?;
        replies.next::<()>().await?;
        eprintln!("watching this node's queries");
        Ok(Events {
            replies,
            ends: Instant::now() + self.length.map_or(FOR_EVER, |length| length.min(FOR_EVER)),
            stop,
        })
    }
}

impl Events {
    /// `None` when the time is up, or at Ctrl-C.
    pub(super) async fn next(&mut self) -> Result<Option<TailEvent>> {
        tokio::select! {
            event = self.replies.next() => event?.context("the agent has stopped").map(Some),
            () = tokio::time::sleep_until(self.ends) => Ok(None),
            () = &mut self.stop => Ok(None),
        }
    }
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let mut events = args.session.attach().await?;
    let mut shown = 0;
    while Some(shown) != args.count {
        match events.next().await? {
            None => return Ok(ExitCode::from(u8::from(args.count.is_some()))),
            Some(TailEvent::Missed(count)) => {
                eprintln!("({count} queries came too fast to be shown; a filter helps)");
            }
            Some(TailEvent::Query(line)) => {
                args.output.print(&line)?;
                shown += 1;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
