//! `nodens top`. The agent only gathers like queries for a moment; the counting is done here.

mod busiest;
mod ndots;

use std::fmt;
use std::io::IsTerminal as _;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use self::busiest::{Busiest, Counts, Row};
use self::ndots::{Advice, Searches};
use super::live_queries::{Session, unattributed};
use crate::objects::{printable, some_of};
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
    /// What to add the queries up by. Workloads need the chart value watchPods
    #[arg(long, value_name = "WHAT", default_value = "pod", ignore_case = true)]
    by: Group,
    /// Count only queries for names outside the cluster
    #[arg(long)]
    outside: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    session: Session,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum Group {
    Pod,
    Workload,
    Namespace,
}

impl Group {
    /// A pod whose workload is not known stands for itself.
    fn of(self, line: &QueryLine) -> String {
        let who = line.who();
        match self {
            Self::Pod => who,
            Self::Workload => line.workload.clone().unwrap_or(who),
            Self::Namespace => who.split('/').next().unwrap_or_default().to_owned(),
        }
    }
}

#[derive(Default)]
struct QueryStats {
    unattributed: u64,
    searches: Searches,
    total: Counts,
    missed: u64,
    pods: Busiest,
    names: Busiest,
}

impl QueryStats {
    fn add(&mut self, line: QueryLine, count: u64, args: &Args) {
        // Advice from some of its names could break the others.
        if line.pod.is_some() && args.session.filter.is_by_client_alone() {
            self.searches.add(Group::Workload.of(&line), &line, count);
        }
        let is_outside = line.is_outside();
        if args.outside && !is_outside {
            return;
        }
        let counts = Counts {
            queries: count,
            failing: count * u64::from(line.is_failure()),
            not_found: count * u64::from(line.rcode == "NXDOMAIN" && !line.search_miss),
            search_misses: count * u64::from(line.search_miss),
        };
        self.total += counts;
        self.pods.add(args.by.of(&line), counts);
        let target = line.target.filter(|_| is_outside);
        self.names.add(target.unwrap_or(line.name), counts);
    }
}

#[derive(Serialize)]
struct Summary {
    seconds: f64,
    #[serde(flatten)]
    total: Counts,
    missed: u64,
    unattributed: u64,
    by: Group,
    /// Or workloads, or namespaces.
    pods: Vec<Row>,
    names: Vec<Row>,
    ndots: Vec<Advice>,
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
            unattributed: stats.unattributed,
            by: args.by,
            ndots: stats
                .searches
                .advice()
                .into_iter()
                .take(args.rows)
                .collect(),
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
                Some(TailEvent::Query(line)) => stats.add(*line, 1, &args),
                Some(TailEvent::Queries(line, count)) => stats.add(*line, count, &args),
                Some(TailEvent::Unattributed(count)) => stats.unattributed += count,
            },
        }
    }
    show(&stats)?;
    events.finish()?;
    Ok(ExitCode::SUCCESS)
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (failing, _, wasted) = self.total.percentages();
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
        if self.unattributed > 0 {
            writeln!(f, "{}", unattributed(self.unattributed))?;
        }
        let by = match self.by {
            Group::Pod => "POD",
            Group::Workload => "WORKLOAD",
            Group::Namespace => "NAMESPACE",
        };
        for (title, rows) in [(by, &self.pods), ("NAME", &self.names)] {
            writeln!(f, "\n QUERIES  FAILING  NOT-FOUND  WASTED  {title}")?;
            for Row { name, counts } in rows {
                let (failing, not_found, wasted) = counts.percentages();
                let (queries, name) = (counts.queries, printable(name));
                writeln!(
                    f,
                    "{queries:>8} {failing:>7}% {not_found:>9}% {wasted:>6}%  {name}"
                )?;
            }
        }
        if !self.ndots.is_empty() {
            writeln!(f, "\n   NDOTS    SAVES  WORKLOAD")?;
        }
        for Advice {
            workload,
            ndots,
            saved_percent,
            breaks,
        } in &self.ndots
        {
            write!(f, "{ndots:>8} {saved_percent:>7}%  {}", printable(workload))?;
            if !breaks.is_empty() {
                write!(
                    f,
                    "  (musl would no longer find these, if they are written so: {})",
                    some_of(breaks)
                )?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
