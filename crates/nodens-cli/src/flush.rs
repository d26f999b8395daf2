//! `nodens flush`.

use std::fmt;
use std::process::ExitCode;

use anyhow::Result;
use nodens_wire::Name;
use serde::Serialize;

use crate::fleet::{self, Access, Nodes, PodName};
use crate::output::Output;
use nodens_control::client::ControlSocket;
use nodens_control::protocol::Request;

#[derive(clap::Args)]
pub struct Args {
    /// Remove this name and the names beneath it [default: every name]
    name: Option<Name>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    socket: ControlSocket,
    #[command(flatten)]
    nodes: Nodes,
    /// Ask the agent on this pod's node
    #[arg(long, value_name = "NAMESPACE/NAME", conflicts_with_all = ["node", "all_nodes"])]
    pod: Option<PodName>,
    #[command(flatten)]
    access: Access,
}

#[derive(Serialize)]
struct Flushed<'a> {
    flushed: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<&'a str>,
}

impl fmt::Display for Flushed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { flushed, node } = self;
        let plural = if *flushed == 1 { "" } else { "s" };
        let node = node.unwrap_or("this node");
        write!(f, "dropped {flushed} answer{plural} from {node}'s cache")
    }
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let zone = args.name.unwrap_or(Name::ROOT).to_string();
    let chosen = args
        .nodes
        .choose(args.pod.as_ref(), &args.access, &args.socket);
    let agents = chosen.await?.agents;
    let outcomes = fleet::ask_each(&agents, |agent| {
        let request = Request::Flush(zone.clone());
        async move { agent.ask(&request).await }
    });
    let replies = fleet::replies(&agents, outcomes.await?)?;
    for &(agent, flushed) in &replies {
        let node = agent.node();
        args.output.print(&Flushed { flushed, node })?;
    }
    Ok(ExitCode::from(u8::from(replies.len() < agents.len())))
}
