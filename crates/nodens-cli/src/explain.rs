//! `nodens explain`.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use arc_swap::ArcSwap;
use nodens_config::ClusterFlags;
use nodens_explain::{Resolver, TraceMode, explain};
use nodens_forward::Forwarder;
use nodens_metrics::Registry;

use crate::fleet::{self, Access, Chosen, Nodes, PodName};
use crate::objects::some_of;
use crate::output::{Output, print};
use nodens_control::client::ControlSocket;
use nodens_control::explanation::{CauseCode, ExplainRequest, Explanation, Verdict};
use nodens_control::protocol::Request;
use nodens_kube::source;

#[derive(clap::Args)]
pub struct Args {
    /// A name, a short name such as web or web.shop, or an IP address
    name: String,
    /// The record type [default: A, but PTR for an address and SRV for _port._protocol]
    #[arg(value_name = "TYPE")]
    qtype: Option<String>,
    /// Look the name up with the search path of a pod in this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    socket: ControlSocket,
    #[command(flatten)]
    nodes: Nodes,
    /// Ask the agent on this pod's node, and use the search path of the pod's namespace
    #[arg(long, value_name = "NAMESPACE/NAME", conflicts_with_all = ["node", "all_nodes", "namespace"])]
    pod: Option<PodName>,
    /// The kubeconfig context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let pods_namespace = args.pod.as_ref().map(|pod| pod.namespace.clone());
    let request = ExplainRequest {
        name: args.name.clone(),
        qtype: args.qtype.clone(),
        namespace: args.namespace.clone().or(pods_namespace),
        client: None,
    };
    if args.nodes.is_given() || args.pod.is_some() {
        return through_the_api(&args, &request).await.map(ExitCode::from);
    }
    let names_a_cluster = !args.cluster.is_empty() || args.context.is_some();
    let explanation = if names_a_cluster {
        here(&args, &request).await?
    } else if args.socket.is_wanted() {
        args.socket.agent().ask(&Request::Explain(request)).await?
    } else {
        let outcome = here(&args, &request).await;
        outcome.context("no agent is running here, so the API was tried")?
    };
    args.output.print(&explanation)?;
    Ok(ExitCode::from(exit_status(&explanation)))
}

fn exit_status(explanation: &Explanation) -> u8 {
    let cause = explanation.cause.as_ref();
    match explanation.verdict {
        _ if cause.is_some_and(|cause| cause.code == CauseCode::NotSynced) => 2,
        Verdict::Resolves | Verdict::Forwarded => 0,
        Verdict::Nodata | Verdict::Nxdomain | Verdict::Fails => 1,
    }
}

/// Returns the worst of the nodes' exit statuses.
async fn through_the_api(args: &Args, request: &ExplainRequest) -> Result<u8> {
    ensure!(
        !args.cluster.has_settings(),
        "the agents have settings of their own, so of the flags under \"The cluster\" only --kubeconfig goes with --node, --all-nodes and --pod"
    );
    let access = Access {
        kubeconfig: args.cluster.kubeconfig(),
        context: args.context.clone(),
    };
    let chosen = args.nodes.choose(args.pod.as_ref(), &access, &args.socket);
    let Chosen { agents, client } = chosen.await?;
    let request = ExplainRequest {
        client: client
            .as_ref()
            .and_then(|pod| pod.addresses.first().copied()),
        ..request.clone()
    };
    let outcomes = fleet::ask_each(&agents, |agent| {
        let request = Request::Explain(request.clone());
        async move { agent.ask::<Explanation>(&request).await }
    });
    let mut explanations = Vec::new();
    for (agent, mut explanation) in fleet::replies(&agents, outcomes.await?)? {
        explanation.node = agent.node().map(str::to_owned);
        if client.as_ref().is_some_and(|client| client.has_own_dns) {
            let note = "this pod has a dnsPolicy or dnsConfig of its own, so it may ask otherwise";
            explanation.notes.push(note.to_owned());
        }
        explanations.push(explanation);
    }
    if args.output.is_json() {
        for explanation in &explanations {
            args.output.print(explanation)?;
        }
    } else {
        print_alike_together(&mut explanations)?;
    }
    let worst = explanations.iter().map(exit_status).max();
    Ok(worst
        .filter(|_| explanations.len() == agents.len())
        .unwrap_or(2))
}

fn print_alike_together(explanations: &mut [Explanation]) -> Result<()> {
    let outcome = |explanation: &Explanation| {
        let why = explanation.cause.as_ref().map(|cause| cause.why.clone());
        // Not the records of a forwarded name, which differ with each node's cache.
        let own = explanation
            .records
            .iter()
            .filter(|_| explanation.route.is_none());
        let records: Vec<_> = own.map(|record| record.text.clone()).collect();
        (
            explanation.name.clone(),
            explanation.verdict.to_string(),
            why,
            records,
        )
    };
    explanations.sort_by_cached_key(outcome);
    for alike in explanations.chunk_by(|a, b| outcome(a) == outcome(b)) {
        let nodes: Vec<_> = alike
            .iter()
            .filter_map(|explanation| explanation.node.as_ref())
            .collect();
        print(&format!("On {}:\n{}", some_of(&nodes), alike[0]))?;
    }
    Ok(())
}

/// Reads the cluster, and asks no agent. This machine's resolvers say nothing about a
/// node's, so they are not asked.
async fn here(args: &Args, request: &ExplainRequest) -> Result<Explanation> {
    let flags = &args.cluster;
    crate::output::show_warnings();
    let config = flags.build()?;
    let mut registry = Registry::default();
    let zone = Arc::new(ArcSwap::default());
    let _reflector = source::read(&config, args.context.as_deref(), &zone).await?;
    let startup = config.startup;
    let forwarder = Forwarder::new(
        startup.cache_size,
        startup.limits.in_flight.total,
        &mut registry,
    );
    forwarder.configure(&config.forward);
    let resolver = Resolver {
        zone: zone.load_full(),
        config: Arc::new(config.server),
        forwarder,
    };
    let mut explanation = explain(
        &resolver,
        request,
        if flags.names_upstream() {
            TraceMode::Ask
        } else {
            TraceMode::Spare
        },
    )
    .await?;
    let is_negative = matches!(explanation.verdict, Verdict::Nxdomain | Verdict::Nodata);
    if is_negative && startup.source.from.is_empty() {
        let note = "this comes from the API alone. Give --node or --pod to ask an agent, which also checks with the cluster's DNS";
        explanation.notes.push(note.to_owned());
    }
    Ok(explanation)
}
