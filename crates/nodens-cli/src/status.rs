//! `nodens status`.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::process::ExitCode;

use anyhow::Result;
use nodens_kube::UserClient;
use serde::Serialize;

use crate::corefile::{Folder, Mount};
use crate::fleet::{self, Access, AgentPod, REAL_NODES, agent_pods, object_name};
use crate::objects::{items, printable, some_of, text};
use crate::output::Output;
use nodens_control::client::Agent;
use nodens_control::protocol::Request;
use nodens_control::status::{AgentStatus, CorefileStatus};

#[derive(clap::Args)]
pub struct Args {
    /// Show only this node. You can give several nodes
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = object_name)]
    node: Vec<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
}

#[derive(Serialize)]
struct Report {
    agents: Vec<Row>,
    /// Linux nodes. `None` if the nodes may not be listed.
    nodes_without_agent: Option<Vec<String>>,
    /// Those whose agents follow another Corefile than the ConfigMaps have now. `None` if that cannot be told.
    nodes_behind_corefile: Option<Vec<String>>,
}

#[derive(Serialize)]
struct Row {
    node: String,
    pod: String,
    chart_version: String,
    /// `None` if the agent could not be asked.
    status: Option<AgentStatus>,
    error: Option<String>,
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let api = args.access.connect().await?;
    let pods = agent_pods(&api, &args.node).await?;
    let nodes_without_agent = nodes_without_agent(&api, &args.node, &pods).await;
    let namespace = pods.first().map(|pod| pod.namespace.clone());
    let agents = rows(&api, pods).await?;
    let report = Report {
        nodes_without_agent,
        nodes_behind_corefile: behind_corefile(&api, &namespace.unwrap_or_default(), &agents).await,
        agents,
    };
    args.output.print(&report)?;
    Ok(ExitCode::from(u8::from(!report.is_well())))
}

async fn nodes_without_agent(
    api: &UserClient,
    chosen: &[String],
    pods: &[AgentPod],
) -> Option<Vec<String>> {
    let mut nodes = chosen.to_vec();
    if nodes.is_empty() {
        let name = |node: &serde_json::Value| text(&node["metadata"]["name"]).to_owned();
        let linux = format!("kubernetes.io/os!=windows,{REAL_NODES}");
        let linux = Some(&*linux);
        nodes = api.list("/api/v1/nodes", linux, None, name).await.ok()?;
    }
    let served: HashSet<_> = pods.iter().map(|pod| &pod.node).collect();
    nodes.retain(|node| !served.contains(node));
    Some(nodes)
}

/// The kubelet takes a minute or two to bring an edit of a ConfigMap into a pod.
async fn behind_corefile(api: &UserClient, namespace: &str, rows: &[Row]) -> Option<Vec<String>> {
    let followers = rows.iter();
    let followers =
        followers.filter_map(|row| Some((row, row.status.as_ref()?.corefile.as_ref()?)));
    let Some((row, CorefileStatus { path, .. })) = followers.clone().next() else {
        return Some(Vec::new());
    };
    let pod = format!("/api/v1/namespaces/{namespace}/pods/{}", row.pod);
    let pod = &api.get(&pod).await.ok()?["spec"];
    let container = items(&pod["containers"]).find(|container| container["name"] == "nodens")?;
    let mounts = Mount::beside(path, container, pod);
    mounts.first()?;
    let mut folder = Folder::fetch(api, namespace, &mounts).await.ok()?;
    let source = folder.source(path.rsplit('/').next()?).transpose().ok()?;
    let digest = source.map(|source| format!("{:016x}", source.digest));
    let behind = followers.filter(|(_, corefile)| corefile.digest != digest);
    Some(behind.map(|(row, _)| row.node.clone()).collect())
}

async fn rows(api: &UserClient, pods: Vec<AgentPod>) -> Result<Vec<Row>> {
    let running = pods.iter().filter(|pod| pod.not_running.is_none());
    let agents: Vec<_> = running.map(|pod| pod.agent(api)).collect();
    let ask = |agent: Agent| async move {
        let status = agent.ask(&Request::Status).await;
        status.map_err(|error| format!("it cannot be asked: {error:#}"))
    };
    let mut outcomes = fleet::ask_each(&agents, ask).await?.into_iter();
    let row = |pod: AgentPod| {
        let outcome = match pod.not_running {
            Some(reason) => Err(format!("its pod {} is not running: {reason}", pod.name)),
            None => outcomes.next().expect("each running one was asked"),
        };
        Row {
            node: pod.node,
            pod: pod.name,
            chart_version: pod.version,
            status: outcome.as_ref().ok().cloned(),
            error: outcome.err(),
        }
    };
    Ok(pods.into_iter().map(row).collect())
}

impl Row {
    fn problems(&self) -> impl Iterator<Item = &String> {
        let own = self.status.iter().flat_map(|status| &status.problems);
        self.error.iter().chain(own)
    }

    fn cells(&self) -> Vec<String> {
        let Some(status) = &self.status else {
            let mut cells = vec![self.node.clone(), self.chart_version.clone()];
            cells.resize(HEADINGS.len(), "?".to_owned());
            return cells;
        };
        let yes_or_no = |fact| if fact { "yes" } else { "NO" }.to_owned();
        vec![
            self.node.clone(),
            status.version.clone(),
            yes_or_no(status.ready),
            match status.seconds_since_contact {
                Some(seconds) if status.synced => format!("{seconds}s ago"),
                _ => yes_or_no(status.synced),
            },
            status.settings_digest.chars().take(8).collect(),
            status.fails_open.map_or_else(|| "-".to_owned(), yes_or_no),
            format!("{}/{} up", status.upstreams_up, status.upstreams),
            format!("{:.1}", status.queries_per_second),
            format!("{:.1}%", status.failure_share * 100.0),
        ]
    }
}

impl Report {
    fn is_well(&self) -> bool {
        !self.agents.is_empty()
            && self.agents.iter().all(|row| row.problems().count() == 0)
            && self.nodes_without_agent.as_ref().is_none_or(Vec::is_empty)
    }
}

const HEADINGS: [&str; 9] = [
    "NODE",
    "VERSION",
    "READY",
    "SYNCED",
    "SETTINGS",
    "FAILS-OPEN",
    "UPSTREAMS",
    "QUERIES/S",
    "FAILING",
];

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = vec![HEADINGS.map(str::to_owned).to_vec()];
        table.extend(self.agents.iter().map(Row::cells));
        let width = |column: usize| table.iter().map(|row| row[column].len()).max();
        let widths: Vec<_> = (0..HEADINGS.len()).filter_map(width).collect();
        for row in &table {
            let cells = row.iter().zip(&widths);
            let line: Vec<_> = cells
                .map(|(cell, &width)| format!("{cell:width$}"))
                .collect();
            writeln!(f, "{}", printable(line.join("  ").trim_end()))?;
        }
        writeln!(f)?;

        // A fault of the whole cluster is said once.
        let mut problems = BTreeMap::<_, Vec<_>>::new();
        for row in &self.agents {
            let warnings = row.status.iter().flat_map(|status| &status.warnings);
            let warnings = warnings.map(|warning| format!("warning: {warning}"));
            for problem in row.problems().cloned().chain(warnings) {
                problems.entry(problem).or_default().push(&row.node);
            }
        }
        for (problem, nodes) in problems {
            writeln!(f, "{}: {}", some_of(&nodes), printable(&problem))?;
        }
        let statuses = self.agents.iter().filter_map(|row| row.status.as_ref());
        let digests: HashSet<_> = statuses.map(|status| &status.settings_digest).collect();
        if digests.len() > 1 {
            writeln!(f, "The agents run {} different settings.", digests.len())?;
        }
        match self.nodes_behind_corefile.as_deref() {
            None => writeln!(
                f,
                "Could not compare the agents' Corefiles with their ConfigMaps."
            )?,
            Some([]) => {}
            Some(nodes) => writeln!(
                f,
                "Behind the last edit of the Corefile: {}",
                some_of(nodes)
            )?,
        }
        match self.nodes_without_agent.as_deref() {
            None => writeln!(
                f,
                "Could not check for nodes with no agent: the nodes cannot be listed."
            ),
            Some([]) if self.agents.is_empty() => writeln!(f, "There is no agent, and no node."),
            Some([]) => Ok(()),
            Some(nodes) => writeln!(f, "No agent on: {}", nodes.join(", ")),
        }
    }
}
