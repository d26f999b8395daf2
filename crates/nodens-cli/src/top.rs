//! `nodens top`. The agent only gathers like queries for a moment; the counting is done here.

mod busiest;

use std::fmt;
use std::io::IsTerminal as _;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use self::busiest::{Busiest, Counts, Row};
use super::live_queries::Session;
use crate::output::{Output, print};
use nodens_control::query_line::{QueryLine, TailEvent};

/// How long the agent may hold on to the last queries.
const LAST_TALLY: Duration = Duration::from_millis(150);
const REDRAW: Duration = Duration::from_secs(1);
/// Where nobody watches a screen, and `--for` is not given.
pub(crate) const SAMPLE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// How many rows to show in each table
    #[arg(long, value_name = "N", default_value_t = 10)]
    rows: usize,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    session: Session,
}

#[derive(Default)]
struct QueryStats {
    total: Counts,
    missed: u64,
    pods: Busiest,
    names: Busiest,
}

impl QueryStats {
    fn add(&mut self, line: QueryLine, count: u64) {
        let failing = line.rcode != "NOERROR" && !line.search_miss;
        let counts = Counts {
            queries: count,
            failing: count * u64::from(failing),
            search_misses: count * u64::from(line.search_miss),
        };
        self.total += counts;
        self.pods.add(line.who(), counts);
        self.names.add(line.name, counts);
    }
}

#[derive(Serialize)]
struct Summary {
    seconds: f64,
    #[serde(flatten)]
    total: Counts,
    missed: u64,
    pods: Vec<Row>,
    names: Vec<Row>,
}

pub(crate) async fn run(mut args: Args) -> Result<ExitCode> {
    let on_screen = !args.output.is_json() && std::io::stdout().is_terminal();
    let length = args.session.length.or((!on_screen).then_some(SAMPLE));
    args.session.length = length.map(|length| length.saturating_add(LAST_TALLY));
    args.session.filter.tally = true;
    let mut events = args.session.attach().await?;
    let mut stats = QueryStats::default();
    let start = Instant::now();
    let show = |stats: &QueryStats| {
        let QueryStats { total, missed, .. } = *stats;
        let pods = stats.pods.first(args.rows);
        let names = stats.names.first(args.rows);
        if on_screen {
            print("\x1b[H\x1b[2J")?;
        }
        args.output.print(&Summary {
            seconds: start.elapsed().as_secs_f64(),
            total,
            missed,
            pods,
            names,
        })
    };
    let mut redraw = tokio::time::interval(REDRAW);
    loop {
        tokio::select! {
            _ = redraw.tick(), if on_screen => {
                show(&stats)?;
            }
            event = events.next() => match event? {
                None => break,
                Some(TailEvent::Missed(count)) => stats.missed += count,
                Some(TailEvent::Query(line)) => stats.add(*line, 1),
                Some(TailEvent::Queries(line, count)) => stats.add(*line, count),
            },
        }
    }
    show(&stats)?;
    events.finish()?;
    Ok(ExitCode::SUCCESS)
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (failing, wasted) = self.total.percentages();
        writeln!(
            f,
            "{} queries in {:.0} s: {failing}% failing, {wasted}% wasted on the search path",
            self.total.queries, self.seconds
        )?;
        if self.missed > 0 {
            writeln!(
                f,
                "{} more came too fast to be counted, so this is a sample",
                self.missed
            )?;
        }
        if wasted >= 30 {
            writeln!(
                f,
                "To waste fewer, end outside names with a dot, or lower the pods' ndots"
            )?;
        }
        for (title, rows) in [("POD", &self.pods), ("NAME", &self.names)] {
            writeln!(
                f,
                "\n{:>8} {:>8} {:>7}  {title}",
                "QUERIES", "FAILING", "WASTED"
            )?;
            for Row { name, counts } in rows {
                let (failing, wasted) = counts.percentages();
                writeln!(
                    f,
                    "{:>8} {failing:>7}% {wasted:>6}%  {name}",
                    counts.queries
                )?;
            }
        }
        Ok(())
    }
}
