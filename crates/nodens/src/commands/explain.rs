//! `nodens explain`.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use arc_swap::ArcSwap;
use nodens_config::ClusterFlags;
use nodens_forward::Forwarder;
use nodens_server::{Server, TraceMode};
use prometheus_client::registry::Registry;

use super::Output;
use crate::control::client::ControlSocket;
use crate::control::protocol::Request;
use crate::explain::{CauseCode, ExplainRequest, Explanation, Verdict, explain};
use crate::zone_source;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A name, a short name such as web or web.shop, or an IP address
    name: String,
    /// [default: A; PTR for an address; SRV for _port._protocol]
    #[arg(value_name = "TYPE")]
    qtype: Option<String>,
    /// Walk the name through the search path of a pod in this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    socket: ControlSocket,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let request = ExplainRequest {
        name: args.name,
        qtype: args.qtype,
        namespace: args.namespace,
    };
    let explanation: Explanation = if args.cluster.is_empty() && args.socket.is_wanted() {
        args.socket.ask(&Request::Explain(request)).await?
    } else {
        let without_agent = args.cluster.is_empty();
        let outcome = here(&args.cluster, &request).await;
        if without_agent {
            outcome.context("no agent is running here, so the API was tried")?
        } else {
            outcome?
        }
    };
    args.output.print(&explanation)?;
    let unknown = explanation
        .cause
        .as_ref()
        .is_some_and(|cause| cause.code == CauseCode::NotSynced);
    Ok(ExitCode::from(match explanation.verdict {
        _ if unknown => 2,
        Verdict::Resolves | Verdict::Forwarded => 0,
        Verdict::Nodata | Verdict::Nxdomain | Verdict::Fails => 1,
    }))
}

/// With a server of its own that listens nowhere. This machine's resolvers say nothing about a
/// node's, so they are not asked.
async fn here(flags: &ClusterFlags, request: &ExplainRequest) -> Result<Explanation> {
    crate::logging::init_warnings();
    let config = flags.build()?;
    let mut registry = Registry::default();
    let startup = config.startup;
    let zone = Arc::new(ArcSwap::default());
    let _reflector = zone_source::read(&startup.source, &zone).await?;
    let forwarder = Forwarder::new(
        startup.cache_size,
        startup.limits.in_flight.total,
        &mut registry,
    );
    forwarder.configure(config.forward);
    let server = Server::new(
        Arc::clone(&zone),
        Arc::default(),
        config.server,
        forwarder,
        startup.limits,
        &mut registry,
    );
    explain(
        &server,
        &zone.load_full(),
        request,
        if flags.names_upstream() {
            TraceMode::Ask
        } else {
            TraceMode::Spare
        },
    )
    .await
}
