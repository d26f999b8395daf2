//! `nodens status`.

mod read_only;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use nodens_kube::UserClient;
use serde::Serialize;

use crate::corefile::{Folder, Mount};
use crate::fleet::{self, Access, AgentPod, REAL_NODES, agent_pods, object_name};
use crate::history::last_error;
use crate::objects::{items, printable, some_of, text};
use crate::output::Output;
use crate::preflight;
use nodens_control::protocol::Request;
use nodens_control::status::{AgentStatus, CorefileStatus, NO_REDIRECT};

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
    /// The ways round the DNS policies that are enforced.
    policy_warnings: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    node: String,
    pod: String,
    chart_version: String,
    /// `None` if the agent could not be asked.
    status: Option<AgentStatus>,
    error: Option<String>,
    /// Of its container.
    restarts: u64,
    /// How and why that last ended.
    last_end: Option<String>,
    #[serde(skip)]
    shares_node: bool,
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let api = args.access.connect().await?;
    let pods = agent_pods(&api, &args.node).await?;
    let nodes_without_agent = nodes_without_agent(&api, &args.node, &pods).await;
    let namespace = pods
        .first()
        .map_or("kube-system".to_owned(), |pod| pod.namespace.clone());
    let mut agents = rows(&api, &namespace, &pods).await?;
    // A redirect starts only once its agent is ready, which is also when `helm install --wait` ends.
    if (agents.iter().flat_map(Row::problems)).any(|it| it.starts_with(NO_REDIRECT)) {
        tokio::time::sleep(Duration::from_secs(3)).await;
        agents = rows(&api, &namespace, &pods).await?;
    }
    let report = Report {
        nodes_without_agent,
        nodes_behind_corefile: behind_corefile(&api, &namespace, &agents).await,
        policy_warnings: preflight::ways_round_dns_policies(&api, &namespace).await,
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

async fn rows(api: &UserClient, namespace: &str, pods: &[AgentPod]) -> Result<Vec<Row>> {
    let may_exec = api.may_exec(namespace).await;
    fleet::ask_each(pods, |pod: AgentPod| {
        let other = (pods.iter()).find(|other| other.node == pod.node && other.name != pod.name);
        row(api.clone(), pod, may_exec, other.cloned())
    })
    .await
}

async fn row(api: UserClient, pod: AgentPod, may_exec: bool, other: Option<AgentPod>) -> Row {
    let shares_node = other.is_some();
    let cannot_be_asked = |error| format!("it cannot be asked: {error:#}");
    let outcome = match &pod.not_running {
        Some(reason) => Err(format!("its pod {} is not running: {reason}", pod.name)),
        None if may_exec => pod
            .agent(&api)
            .ask(&Request::Status)
            .await
            .map_err(cannot_be_asked),
        // The other agent has the node's admin port.
        None if shares_node && !pod.is_ready => {
            let error = last_error(&api, &pod, false)
                .await
                .unwrap_or("its log has no error".to_owned());
            Err(format!("it is not ready: {error}"))
        }
        None if other.is_some_and(|it| it.is_ready && it.is_on_host_network) => {
            Err("the node's two agents share one admin port, so each can be asked only with pods/exec until the rollout is over".to_owned())
        }
        None => read_only::status(&api, &pod).await.map_err(|error| {
            format!("the API server cannot read its admin port, and you may not use pods/exec: {error:#}")
        }),
    };
    let mut last_end = None;
    if let Some(end) = &pod.last_end {
        let error = last_error(&api, &pod, end.is_previous).await;
        let error = error
            .map(|error| format!(". Its last error: {error}"))
            .unwrap_or_default();
        last_end = Some(format!(
            "its container last ended at {}: {}{error}",
            end.time, end.how
        ));
    }
    Row {
        node: pod.node,
        pod: pod.name,
        chart_version: pod.version,
        status: outcome.as_ref().ok().cloned(),
        error: outcome.err(),
        restarts: pod.restarts,
        last_end,
        shares_node,
    }
}

impl Row {
    fn problems(&self) -> impl Iterator<Item = &String> {
        let own = self.status.iter().flat_map(|status| &status.problems);
        self.error.iter().chain(own)
    }

    fn name(&self) -> String {
        if self.shares_node {
            format!("{}/{}", self.node, self.pod)
        } else {
            self.node.clone()
        }
    }

    fn cells(&self) -> Vec<String> {
        let Some(status) = &self.status else {
            let mut cells = vec![self.name(), self.chart_version.clone()];
            cells.resize(HEADINGS.len() - 1, "?".to_owned());
            cells.push(self.restarts.to_string());
            return cells;
        };
        let figure = |value: f64, unit| {
            if value.is_nan() {
                "?".to_owned()
            } else {
                format!("{value:.1}{unit}")
            }
        };
        let yes_or_no = |fact| if fact { "yes" } else { "NO" }.to_owned();
        vec![
            self.name(),
            status.version.clone(),
            yes_or_no(status.ready),
            match status.seconds_since_contact {
                Some(seconds) if status.synced => format!("{seconds}s ago"),
                _ => yes_or_no(status.synced),
            },
            status.settings_digest.chars().take(8).collect(),
            status.fails_open.map_or_else(|| "-".to_owned(), yes_or_no),
            format!("{}/{} up", status.upstreams_up, status.upstreams),
            figure(status.queries_per_second, ""),
            figure(status.failure_share * 100.0, "%"),
            self.restarts.to_string(),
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

const HEADINGS: [&str; 10] = [
    "NODE",
    "VERSION",
    "READY",
    "SYNCED",
    "SETTINGS",
    "FAILS-OPEN",
    "UPSTREAMS",
    "QUERIES/S",
    "FAILING",
    "RESTARTS",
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
            for problem in row.problems().chain(&row.last_end).cloned().chain(warnings) {
                problems.entry(problem).or_default().push(row.name());
            }
        }
        for (problem, nodes) in problems {
            writeln!(f, "{}: {}", some_of(&nodes), printable(&problem))?;
        }
        for warning in &self.policy_warnings {
            writeln!(f, "DNS policies: {}", printable(warning))?;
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
