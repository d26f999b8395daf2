//! The queries of one agent or many, as they are answered, for `tail` and `top`.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, ensure};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::fleet::{self, Access, Chosen, Nodes, PodName};
use crate::output;
use nodens_control::client::{ControlSocket, Replies};
use nodens_control::protocol::Request;
use nodens_control::query_line::{NODE, QueryFilter, TailEvent};

/// Their streams are all open at once, and all pass through the API server.
const MAX_AGENTS: usize = 200;

#[derive(clap::Args)]
pub(crate) struct Session {
    #[command(flatten)]
    pub filter: QueryFilter,
    /// Stop after this long, such as 30s
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
    pub length: Option<Duration>,
    #[command(flatten)]
    socket: ControlSocket,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    access: Access,
}

pub(crate) struct Events {
    queue: mpsc::Receiver<TailEvent>,
    /// Each ends with why its agent is gone.
    readers: JoinSet<Error>,
    /// How many agents were chosen, including any that could not be reached.
    chosen: usize,
    ends: Instant,
    stop: Pin<Box<dyn Future<Output = ()>>>,
}

impl Session {
    pub(crate) async fn attach(&self) -> Result<Events> {
        const FOR_EVER: Duration = Duration::from_hours(24 * 365);
        let pod = self.pod_to_find()?;
        let chosen = self.nodes.choose(pod.as_ref(), &self.access, &self.socket);
        let Chosen { agents, client } = chosen.await?;
        ensure!(
            agents.len() <= MAX_AGENTS,
            "{} agents are too many to watch at once; choose up to {MAX_AGENTS} with --node, or see `nodens status`",
            agents.len()
        );
        let mut filter = self.filter.clone();
        filter.counts_unknown = true;
        let mut known_as = None;
        match client {
            Some(client) if client.is_on_host_network => {
                output::note(&format!(
                    "{} is on the host's network, so all of that is shown",
                    client.name
                ));
                filter.pod = Some(NODE.to_owned());
            }
            Some(client) => {
                let name = client.name;
                ensure!(
                    !client.addresses.is_empty(),
                    "the pod {name} has no address yet"
                );
                filter.pod = None;
                filter.clients = client.addresses;
                known_as = Some(name.to_string());
            }
            None => {}
        }
        let opened = fleet::ask_each(&agents, |agent| {
            let request = Request::Tail(filter.clone());
            async move { agent.open::<()>(&request).await }
        });
        let opened = fleet::replies(&agents, opened.await?)?;
        let stop = Box::pin(stop_signal()?);
        match &opened[..] {
            [(agent, _)] => output::note(&format!(
                "watching {}'s queries",
                agent.node().unwrap_or("this node")
            )),
            all => output::note(&format!("watching the queries of {} agents", all.len())),
        }

        let (sender, queue) = mpsc::channel(1);
        let mut readers = JoinSet::new();
        for (agent, ((), replies)) in opened {
            let node = agent.node().map(str::to_owned);
            readers.spawn(read(replies, node, known_as.clone(), sender.clone()));
        }
        Ok(Events {
            queue,
            readers,
            chosen: agents.len(),
            ends: Instant::now() + self.length.map_or(FOR_EVER, |length| length.min(FOR_EVER)),
            stop,
        })
    }

    /// Beside an agent, `--pod NAMESPACE/NAME` is only a filter.
    fn pod_to_find(&self) -> Result<Option<PodName>> {
        let is_remote = self.nodes.is_given() || self.access.is_given() || !self.socket.is_wanted();
        let typed = self.filter.pod.as_ref();
        let typed = typed.filter(|typed| is_remote && typed.contains('/'));
        typed
            .map(|typed| typed.parse().map_err(Error::msg))
            .transpose()
    }
}

pub(crate) fn unattributed(count: u64) -> String {
    format!(
        "{count} queries are left out, since their pods are not known; the chart value watchPods names all but those on the host's network"
    )
}

async fn read(
    mut replies: Replies,
    node: Option<String>,
    pod: Option<String>,
    events: mpsc::Sender<TailEvent>,
) -> Error {
    let cause = loop {
        let mut event = match replies.next().await {
            Ok(Some(event)) => event,
            Ok(None) => break anyhow!("the agent has stopped"),
            Err(error) => break error,
        };
        if let TailEvent::Query(line) | TailEvent::Queries(line, _) = &mut event {
            line.node.clone_from(&node);
            line.pod = pod.clone().or(line.pod.take());
        }
        let _ = events.send(event).await;
    };
    match node {
        Some(node) => cause.context(node),
        None => cause,
    }
}

impl Events {
    /// The others are still followed when an agent is lost, but the command must not end as if it
    /// had seen every query.
    pub(crate) fn finish(self) -> Result<()> {
        let lost = self.chosen - self.readers.len();
        ensure!(
            lost == 0,
            "some queries are missing, because {lost} of the {} agents could not be followed to the end",
            self.chosen
        );
        Ok(())
    }

    /// `None` when the time is up, or at Ctrl-C. It is an error when the last agent is gone.
    pub(crate) async fn next(&mut self) -> Result<Option<TailEvent>> {
        loop {
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(self.ends) => return Ok(None),
                () = &mut self.stop => return Ok(None),
                Some(event) = self.queue.recv() => return Ok(Some(event)),
                Some(gone) = self.readers.join_next() => match gone? {
                    cause if self.readers.is_empty() => return Err(cause),
                    cause => output::note(&format!("{cause:#}")),
                },
            }
        }
    }
}

/// Takes over SIGTERM and SIGINT at once; the future waits for one.
#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    })
}

/// Takes over Ctrl-C at once; the future waits for it.
#[cfg(windows)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn losing_one_of_two_agents_is_an_error_only_at_the_end() {
        let (sender, queue) = mpsc::channel(1);
        let mut readers = JoinSet::new();
        readers.spawn(async { anyhow!("the agent has stopped") });
        readers.spawn(async move {
            for _ in 0..2 {
                sender.send(TailEvent::Missed(1)).await.unwrap();
            }
            std::future::pending().await
        });
        let mut events = Events {
            queue,
            readers,
            chosen: 2,
            ends: Instant::now() + Duration::from_mins(1),
            stop: Box::pin(std::future::pending()),
        };
        for _ in 0..2 {
            assert!(events.next().await.unwrap().is_some());
        }
        let error = events.finish().unwrap_err().to_string();
        assert!(error.contains("1 of the 2 agents"), "{error}");
    }
}
