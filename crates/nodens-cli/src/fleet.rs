//! Finding agents through the API, and asking many of them.
//!
//! Everything goes by the user's own rights, as `kubectl exec` does, so the agents need no port and
//! no grant for it.

mod pods;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use nodens_kube::{Api, BadApi, UserClient};
use tokio::task::JoinSet;

pub(crate) use self::pods::{AgentPod, ClientPod, PodName, agent_pods, object_name};
use crate::output;
use crate::progress::Progress;
use nodens_control::client::{Agent, ControlSocket};

/// Each is a stream through the API server, and a process on a node.
const AT_ONCE: usize = 16;

/// A selector that leaves out the nodes which can run no DaemonSet. The chart has the same.
pub(crate) const REAL_NODES: &str = "eks.amazonaws.com/compute-type!=fargate,type!=virtual-kubelet";

/// How to reach the API.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "Through the API")]
pub(crate) struct Access {
    /// The kubeconfig file to use [default: the one that kubectl uses]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Through the API")]
pub(crate) struct Nodes {
    /// Ask this node's agent. You can give several nodes
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = object_name)]
    node: Vec<String>,
    /// Ask every node's agent
    #[arg(short = 'A', long, conflicts_with = "node")]
    all_nodes: bool,
}

/// The agents that a command is for.
pub(crate) struct Chosen {
    pub agents: Vec<Agent>,
    /// The pod that led to them.
    pub client: Option<ClientPod>,
}

impl Access {
    pub(crate) fn is_given(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    pub(crate) async fn connect(&self) -> Result<UserClient> {
        let kubeconfig = self.kubeconfig.as_deref();
        match Api::in_context(kubeconfig, self.context.as_deref(), None).await {
            // Its own text offers --from, which these commands lack.
            Err(BadApi::NotFound(cause)) => {
                bail!("no cluster found; give --kubeconfig FILE, or set KUBECONFIG ({cause})")
            }
            api => Ok(UserClient::new(&api?)?),
        }
    }
}

impl Nodes {
    pub(crate) fn is_given(&self) -> bool {
        self.all_nodes || !self.node.is_empty()
    }

    /// Those of these nodes, or of the node of `pod`. With neither, the agent that runs here.
    pub(crate) async fn choose(
        &self,
        pod: Option<&PodName>,
        access: &Access,
        socket: &ControlSocket,
    ) -> Result<Chosen> {
        if !self.is_given() && pod.is_none() {
            const WAYS: &str = "give --node, --all-nodes or --pod NAMESPACE/NAME";
            ensure!(
                cfg!(target_os = "linux") && !access.is_given(),
                "which node? {WAYS}"
            );
            ensure!(
                socket.is_wanted(),
                "no agent is running at {}; to reach one through the API, {WAYS}",
                socket.path().display()
            );
            return Ok(Chosen {
                agents: vec![socket.agent()],
                client: None,
            });
        }
        let api = access.connect().await?;
        let client = match pod {
            Some(pod) => Some(ClientPod::find(&api, pod).await?),
            None => None,
        };
        let nodes = match &client {
            Some(client) => std::slice::from_ref(&client.node),
            None => &self.node,
        };
        let (running, idle): (Vec<_>, Vec<_>) =
            (agent_pods(&api, nodes).await?.into_iter()).partition(|pod| pod.not_running.is_none());
        let is_served = |node: &str| running.iter().any(|pod| pod.node == node);
        if let Some(node) = nodes.iter().find(|node| !is_served(node)) {
            bail!("no agent is running on the node {node}; see `nodens status`");
        }
        ensure!(!running.is_empty(), "no agent is running in this cluster");
        for pod in idle.iter().filter(|pod| !is_served(&pod.node)) {
            output::note(&format!(
                "{}: left out, since its agent is not running",
                pod.node
            ));
        }
        let agents = running.iter().map(|pod| pod.agent(&api)).collect();
        Ok(Chosen { agents, client })
    }
}

/// Runs `ask` for each agent, a few at a time. The outcomes are in the agents' order.
pub(crate) async fn ask_each<A: Clone, T, F>(agents: &[A], ask: impl Fn(A) -> F) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = T> + Send + 'static,
{
    let mut progress = Progress::new("nodes", agents.len());
    let mut waiting = agents.iter().enumerate();
    let mut asking = JoinSet::new();
    let mut outcomes = Vec::new();
    loop {
        for (at, agent) in waiting.by_ref().take(AT_ONCE - asking.len()) {
            let outcome = ask(agent.clone());
            asking.spawn(async move { (at, outcome.await) });
        }
        let Some(outcome) = asking.join_next().await else {
            break;
        };
        outcomes.push(outcome?);
        progress.advance();
    }
    outcomes.sort_by_key(|&(at, _)| at);
    Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
}

/// The replies that came, each with its agent. The failures are printed, unless there is no reply at all.
pub(crate) fn replies<T>(agents: &[Agent], outcomes: Vec<Result<T>>) -> Result<Vec<(&Agent, T)>> {
    let mut replies = Vec::new();
    let mut failures = Vec::new();
    for (agent, outcome) in agents.iter().zip(outcomes) {
        match (outcome, agent.node()) {
            (Ok(reply), _) => replies.push((agent, reply)),
            (Err(error), Some(node)) => failures.push(error.context(node.to_owned())),
            (Err(error), None) => failures.push(error),
        }
    }
    let last = replies.is_empty().then(|| failures.pop()).flatten();
    for failure in failures {
        output::note(&format!("{failure:#}"));
    }
    last.map_or(Ok(replies), Err)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn few_agents_are_asked_at_once_and_their_order_is_kept() {
        let agents: Vec<_> = (0..50).map(|n| Agent::Here(n.to_string().into())).collect();
        let under_way = Arc::new(());
        let outcomes = ask_each(&agents, |agent| {
            let seat = Arc::clone(&under_way);
            async move {
                let Agent::Here(path) = agent else {
                    unreachable!()
                };
                let n: u64 = path.to_string_lossy().parse().unwrap();
                let others = Arc::strong_count(&seat) - 1;
                tokio::time::sleep(Duration::from_millis(50 - n)).await;
                (n, others)
            }
        });
        let (order, at_once): (Vec<_>, Vec<_>) = outcomes.await.unwrap().into_iter().unzip();
        assert_eq!(order, (0..50).collect::<Vec<_>>());
        assert_eq!(at_once.into_iter().max(), Some(AT_ONCE));
    }
}
