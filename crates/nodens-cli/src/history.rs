//! `nodens history`: what failed, from the summaries and the events in the agents' logs.

mod draft;
mod line;

use std::fmt;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use nodens_control::summary;
use nodens_kube::UserClient;
use serde::Serialize;

use self::line::Line;
use crate::fleet::{self, Access, AgentPod, agent_pods, object_name};
use crate::objects::printable;
use crate::output::{Output, print};

/// The lines at the level INFO that explain a failure, or its end. All warnings and errors do.
const EVENTS: [&str; 8] = [
    "nodens is starting",
    "stopping",
    "the settings are reloaded",
    "the upstream answers again",
    "watching again",
    "fail-open works",
    "the forwarding loop is gone",
    "cluster names come from the snapshot again",
];

#[derive(clap::Args)]
pub struct Args {
    /// How far back to look
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = humantime::parse_duration)]
    since: Duration,
    /// Only this node. You can give several nodes [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = object_name)]
    node: Vec<String>,
    /// Only the failures of pods in this namespace. The nodes' events are still shown
    #[arg(short, long, value_parser = object_name)]
    namespace: Option<String>,
    /// Print the `outside` lists that would allow what DNS policies in audit mode have recorded
    #[arg(long, conflicts_with = "format")]
    draft: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
}

#[derive(Serialize)]
struct History {
    entries: Vec<Entry>,
    /// What could not be seen.
    gaps: Vec<String>,
}

/// It has one of the last two.
#[derive(Serialize)]
struct Entry {
    time: String,
    node: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<String>,
    #[serde(flatten)]
    queries: Option<Queries>,
}

#[derive(Serialize)]
struct Queries {
    workload: String,
    name: String,
    reason: String,
    policy: Option<String>,
    count: u64,
}

impl Entry {
    fn new(node: &str, mut line: Line) -> Option<Self> {
        let mut entry = Self {
            time: line.time.clone(),
            node: node.to_owned(),
            event: None,
            queries: None,
        };
        if line.message == summary::MESSAGE {
            let mut field = |key| line.fields.remove(key);
            entry.queries = Some(Queries {
                workload: field("workload")?,
                name: field("name")?,
                reason: field("reason")?,
                policy: field("policy"),
                count: field("count")?.parse().ok()?,
            });
        } else {
            let is_event = matches!(&*line.level, "WARN" | "ERROR")
                || EVENTS.iter().any(|it| line.message.starts_with(it));
            entry.event = Some(is_event.then(|| line.text())?);
        }
        Some(entry)
    }
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let api = args.access.connect().await?;
    let pods = agent_pods(&api, &args.node).await?;
    ensure!(!pods.is_empty(), "no agent was found");
    let read = fleet::ask_each(&pods, |pod| of_pod(api.clone(), pod, args.since));
    let mut history = History {
        entries: Vec::new(),
        gaps: Vec::new(),
    };
    let mut is_whole = true;
    for (pod, outcome) in pods.iter().zip(read.await?) {
        match outcome {
            Ok(own) => {
                history.entries.extend(own.entries);
                history.gaps.extend(own.gaps);
            }
            Err(error) => {
                is_whole = false;
                (history.gaps).push(format!(
                    "the log of {} on {} cannot be read: {error:#}",
                    pod.name, pod.node
                ));
            }
        }
    }
    let lacking = args
        .node
        .iter()
        .filter(|node| pods.iter().all(|pod| pod.node != **node));
    (history.gaps).extend(lacking.map(|node| format!("{node} has no agent")));
    if let Some(namespace) = &args.namespace {
        history.keep_namespace(namespace);
    }
    history.entries.sort_by(|a, b| a.time.cmp(&b.time));
    if args.draft {
        print(&draft::draft(&history.entries, &history.gaps))?;
    } else {
        args.output.print(&history)?;
    }
    Ok(ExitCode::from(if is_whole { 0 } else { 2 }))
}

async fn of_pod(api: UserClient, pod: AgentPod, since: Duration) -> Result<History> {
    let AgentPod { node, .. } = &pod;
    let start = SystemTime::now()
        .checked_sub(since)
        .unwrap_or(SystemTime::UNIX_EPOCH);
    let start = humantime::format_rfc3339_seconds(start.max(SystemTime::UNIX_EPOCH)).to_string();
    let mut history = History {
        entries: Vec::new(),
        gaps: Vec::new(),
    };
    let previous = pod.last_end.as_ref().filter(|end| end.is_previous);
    // A container that waits for its restart has no log but the previous one.
    let is_waiting = previous.is_some() && pod.not_running.is_some();
    for is_previous in previous
        .map(|_| true)
        .into_iter()
        .chain((!is_waiting).then_some(false))
    {
        let log = pod
            .log(&api, &format!("previous={is_previous}&sinceTime={start}"))
            .await;
        // The kubelet may have removed that container already.
        let log = if is_previous && !is_waiting {
            log.unwrap_or_default()
        } else {
            log?
        };
        let lines = log.lines().filter_map(Line::parse);
        (history.entries).extend(lines.filter_map(|line| Entry::new(node, line)));
        if is_previous && !is_waiting && previous.is_some_and(|end| end.time < start) {
            continue;
        }
        let first = pod
            .log(&api, &format!("previous={is_previous}&limitBytes=256"))
            .await;
        let follows_another = !is_previous && previous.is_some();
        let gap = missing_front(&first.unwrap_or_default(), &start, follows_another);
        let which = if is_previous { "previous log" } else { "log" };
        (history.gaps)
            .extend(gap.map(|gap| format!("the {which} of {} on {node} {gap}", pod.name)));
    }
    if let Some(end) = pod.last_end.as_ref().filter(|end| end.time >= start) {
        let event = Some(format!("the container ended: {}", end.how));
        (history.gaps).push(format!(
            "the agent on {node} may not have logged the last minute before {}",
            end.time
        ));
        (history.entries).push(Entry {
            time: end.time.clone(),
            node: node.clone(),
            event,
            queries: None,
        });
    }
    if pod.logs_only_errors {
        (history.gaps).push(format!(
            "the agent on {node} has log-level: error, and so logs no failed queries"
        ));
    }
    if pod.version == "0.3.0" {
        history.gaps.push(format!(
            "the agent on {node} is 0.3.0, which logs no failed queries"
        ));
    }
    Ok(history)
}

/// What a container's log lacks since `start`, by how that begins. The kubelet rotates logs.
fn missing_front(log: &str, start: &str, follows_another: bool) -> Option<String> {
    let time = log
        .get(..19)
        .filter(|time| humantime::parse_rfc3339_weak(time).is_ok());
    match time {
        None => Some("is empty, or gone".to_owned()),
        Some(_) if follows_another && log.contains(EVENTS[0]) => None,
        Some(time) => (time > start).then(|| format!("begins at {time}Z")),
    }
}

/// From the log of its container, or of the one before.
pub(crate) async fn last_error(
    api: &UserClient,
    pod: &AgentPod,
    is_previous: bool,
) -> Option<String> {
    let log = pod
        .log(api, &format!("previous={is_previous}&tailLines=50"))
        .await
        .ok()?;
    let mut lines = log.lines().filter_map(Line::parse);
    lines
        .rfind(|line| line.level == "ERROR")
        .map(|line| line.text())
}

impl History {
    fn keep_namespace(&mut self, namespace: &str) {
        let failures = self
            .entries
            .iter()
            .filter_map(|entry| entry.queries.as_ref());
        let unknown = failures.filter(|it| !it.workload.contains('/'));
        let unknown: u64 = unknown.map(|it| it.count).sum();
        if unknown > 0 {
            (self.gaps).push(format!("{unknown} queries came from the host's network, or from pods that only the chart value watchPods would name"));
        }
        let is_in = |it: &Queries| it.workload.split('/').next() == Some(namespace);
        (self.entries).retain(|entry| entry.queries.as_ref().is_none_or(is_in));
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Entry {
            time,
            node,
            event,
            queries,
        } in &self.entries
        {
            let text = match queries {
                Some(Queries {
                    workload,
                    name,
                    reason,
                    policy,
                    count,
                }) => {
                    let policy = policy
                        .as_ref()
                        .map(|it| format!(" by {it}"))
                        .unwrap_or_default();
                    format!("{count:>6} {workload} {name} ({reason}{policy})")
                }
                None => format!("{:>6} {}", "*", event.as_deref().unwrap_or_default()),
            };
            writeln!(f, "{time} {node} {}", printable(&text))?;
        }
        if self.entries.iter().all(|entry| entry.queries.is_none()) {
            writeln!(f, "No failed query is on record.")?;
        }
        self.gaps
            .iter()
            .try_for_each(|gap| writeln!(f, "Not seen: {}", printable(gap)))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_log_that_was_rotated_or_removed_is_a_gap() {
        let (started, rotated) = (
            "2026-01-05T09:30:00.1Z INFO nodens is starting",
            "2026-01-05T09:30:00.1Z INFO query",
        );
        let late = Some("begins at 2026-01-05T09:30:00Z");
        for (log, start, follows_another, want) in [
            (started, "2026-01-05T09:00:00Z", false, late),
            (started, "2026-01-05T09:00:00Z", true, None),
            (rotated, "2026-01-05T09:00:00Z", true, late),
            (rotated, "2026-01-05T10:00:00Z", true, None),
            (
                "failed to try resolving symlinks in path",
                "2026-01-05T09:00:00Z",
                true,
                Some("is empty, or gone"),
            ),
        ] {
            assert_eq!(
                super::missing_front(log, start, follows_another).as_deref(),
                want,
                "{log}"
            );
        }
    }
}
