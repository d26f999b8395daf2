//! `nodens explain`.

mod namespaces;
mod pod;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use arc_swap::ArcSwap;
use nodens_config::{ClusterFlags, Config};
use nodens_explain::{Resolver, TraceMode, explain};
use nodens_forward::Forwarder;
use nodens_metrics::Registry;

use crate::fleet::{self, Access, Chosen, ClientPod, Nodes, PodName, agent_pods};
use crate::objects::{items, some_of, text};
use crate::output::{Output, print};
use nodens_control::client::ControlSocket;
use nodens_control::explanation::{CauseCode, ExplainRequest, Explanation, ResolvConf, Verdict};
use nodens_control::protocol::Request;
use nodens_kube::{UserClient, source};
use nodens_zone::Zone;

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
    /// Look the name up as this pod does. It asks the agent on the pod's node if you may, and else reads the pod's namespace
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
        resolv_conf: ResolvConf::default(),
        seen: None,
    };
    if let Some(name) = &args.pod {
        return for_pod(&args, name, request).await.map(ExitCode::from);
    } else if args.nodes.is_given() {
        return on_nodes(&args, &request).await.map(ExitCode::from);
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
        Verdict::Unknown => 2,
        Verdict::Resolves | Verdict::Forwarded => 0,
        Verdict::Nodata | Verdict::Nxdomain | Verdict::Fails => 1,
    }
}

impl Args {
    fn access(&self) -> Access {
        Access {
            kubeconfig: self.cluster.kubeconfig(),
            context: self.context.clone(),
        }
    }

    fn print(&self, explanations: &mut [Explanation]) -> Result<()> {
        if self.output.is_json() || explanations.iter().any(|it| it.node.is_none()) {
            return explanations
                .iter()
                .try_for_each(|it| self.output.print(it).map(drop));
        }
        print_alike_together(explanations)
    }
}

async fn for_pod(args: &Args, name: &PodName, mut request: ExplainRequest) -> Result<u8> {
    let api = args.access().connect().await?;
    let client = ClientPod::find(&api, name).await?;
    request.client = client.addresses.first().copied();
    request.resolv_conf = pod::resolv_conf(&client.spec);
    let from_agent = if args.cluster.has_settings() {
        Err(anyhow::anyhow!("you gave settings of your own"))
    } else {
        ask_agent(&api, &client.node, &request).await
    };
    let mut explanation = if let Ok(explanation) = &from_agent {
        explanation.clone()
    } else {
        let (zone, seen) = namespaces::read(&api, &name.namespace, &request.name).await?;
        request.seen = Some(seen);
        without_agent(args, args.cluster.build()?, Arc::new(zone), &request).await?
    };
    let service = api
        .get("/api/v1/namespaces/kube-system/services/kube-dns")
        .await;
    let service = service.unwrap_or_default();
    let cluster_ips: Vec<_> = items(&service["spec"]["clusterIPs"])
        .flat_map(|it| text(it).parse())
        .collect();
    pod::apply(&client, request.name.trim(), &cluster_ips, &mut explanation);
    if let (Err(cause), Some(seen)) = (from_agent, &request.seen) {
        explanation.notes.extend([
            format!("no agent was asked ({cause:#}). This comes from the objects in {}", some_of(seen)),
            "not seen: the agents' routes, hosts and DNS policies, CoreDNS's rules, and the node's search domains. \
             If the cluster domain is not cluster.local, give --cluster-domain".to_owned(),
        ]);
    }
    let status = exit_status(&explanation);
    args.print(&mut [explanation])?;
    Ok(status)
}

async fn ask_agent(api: &UserClient, node: &str, request: &ExplainRequest) -> Result<Explanation> {
    let pods = agent_pods(api, &[node.to_owned()]).await;
    let mut pods = pods.ok().context("you may not list the agents' pods")?;
    pods.retain(|pod| pod.not_running.is_none());
    let pod = pods.iter().max_by_key(|pod| pod.is_ready);
    let pod = pod.with_context(|| format!("no agent is running on the node {node}"))?;
    let mut explanation: Explanation = pod
        .agent(api)
        .ask(&Request::Explain(request.clone()))
        .await?;
    explanation.node = Some(node.to_owned());
    if pod.version == "0.3.0" && request.resolv_conf != ResolvConf::default() {
        let note = "this agent is too old to apply the pod's dnsConfig";
        explanation.notes.push(note.to_owned());
    }
    Ok(explanation)
}

/// Returns the worst of the nodes' exit statuses.
async fn on_nodes(args: &Args, request: &ExplainRequest) -> Result<u8> {
    ensure!(
        !args.cluster.has_settings(),
        "the agents have settings of their own, so of the flags under \"The cluster\" only --kubeconfig goes with --node and --all-nodes"
    );
    let Chosen { agents, .. } = args
        .nodes
        .choose(None, &args.access(), &args.socket)
        .await?;
    let outcomes = fleet::ask_each(&agents, |agent| {
        let request = Request::Explain(request.clone());
        async move { agent.ask::<Explanation>(&request).await }
    });
    let mut explanations = Vec::new();
    for (agent, mut explanation) in fleet::replies(&agents, outcomes.await?)? {
        explanation.node = agent.node().map(str::to_owned);
        explanations.push(explanation);
    }
    args.print(&mut explanations)?;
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

/// Reads the whole cluster, and asks no agent.
async fn here(args: &Args, request: &ExplainRequest) -> Result<Explanation> {
    crate::output::show_warnings();
    let config = args.cluster.build()?;
    let zone = Arc::new(ArcSwap::default());
    let _reflector = source::read(&config, args.context.as_deref(), &zone).await?;
    let is_from_api = config.startup.source.from.is_empty();
    let mut explanation = without_agent(args, config, zone.load_full(), request).await?;
    if is_from_api && matches!(explanation.verdict, Verdict::Nxdomain | Verdict::Nodata) {
        let note = "this comes from the API alone. Give --node or --pod to ask an agent, which also checks with the cluster's DNS";
        explanation.notes.push(note.to_owned());
    }
    Ok(explanation)
}

/// This machine's resolvers say nothing about a node's, so they are not asked.
async fn without_agent(
    args: &Args,
    config: Config,
    zone: Arc<Zone>,
    request: &ExplainRequest,
) -> Result<Explanation> {
    let (cache_size, in_flight) = (config.startup.cache_size, config.startup.limits.in_flight);
    let forwarder = Forwarder::new(cache_size, in_flight.total, &mut Registry::default());
    forwarder.configure(&config.forward);
    let resolver = Resolver {
        zone,
        config: Arc::new(config.server),
        forwarder,
        scope: None,
    };
    let mode = if args.cluster.names_upstream() {
        TraceMode::Ask
    } else {
        TraceMode::Spare
    };
    explain(&resolver, request, mode).await
}
