//! `nodens serve`: start-up, running and stopping, from top to bottom.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use arc_swap::ArcSwap;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nodens_forward::{Forwarder, Plan};
use nodens_server::{Acceptor, Listeners, Server};
use nodens_zone::Zone;
use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::admin::Admin;
use crate::readiness::Readiness;
use crate::settings::{Resolved, Settings};
use crate::{logging, metrics};

pub(crate) async fn run(settings: Settings) -> Result<()> {
    logging::init(settings.log_format.unwrap_or_default(), settings.log_level.unwrap_or_default());
    let Resolved { fixed, policy, plan, warnings } = settings.resolve()?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), domain = %policy.rules.domain, "nodens is starting");
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    // Every query in flight has a socket, and the usual soft limit is 1,024.
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;

    let mut registry = Registry::default();
    metrics::register_process(&mut registry);
    let ours = registry.sub_registry_with_prefix("nodens");
    let zone = Arc::new(ArcSwap::<Zone>::default());
    metrics::register_agent(ours, Arc::clone(&zone));
    let live = fixed.source.start(fixed.watch, &zone, ours).await?;
    let readiness = Readiness::new(Arc::clone(&zone), live);

    let forwarder = Forwarder::new(fixed.cache_size, fixed.limits.in_flight.total, ours);
    announce(&plan);
    forwarder.configure(plan);
    let server = Server::new(Arc::clone(&zone), policy, forwarder, fixed.limits, ours);

    let stop = stop_on_signal()?;
    let mut listeners = Listeners::new(server);
    for &address in &fixed.listen {
        let address =
            listeners.bind(address, fixed.workers).with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!(%address, "serving DNS on UDP and TCP");
    }
    readiness.set_listening(true);
    let acceptor = Acceptor::bind(fixed.admin, stop.clone())
        .with_context(|| format!("cannot listen on {} for --admin", fixed.admin))?;
    tracing::info!(address = %acceptor.address()?, "serving /metrics, /livez and /readyz");
    let admin = tokio::spawn(Arc::new(Admin { registry, readiness: Arc::clone(&readiness) }).serve(acceptor));

    if stop.run_until_cancelled(readiness.synced()).await.is_some() {
        let size = zone.load().size();
        tracing::info!(services = size.services, slices = size.slices, endpoints = size.endpoints, "synced");
    }
    stop.cancelled().await;
    tracing::info!("stopping");
    readiness.set_listening(false);
    listeners.drain().await;
    Ok(admin.await?)
}

fn announce(plan: &Plan) {
    let list = |targets: &[nodens_forward::Target]| {
        targets.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    };
    for route in &plan.routes {
        tracing::info!(zone = %route.zone, to = list(&route.upstreams), "forwarding");
    }
    if !plan.cluster_dns.upstreams.is_empty() {
        tracing::info!(
            to = list(&plan.cluster_dns.upstreams),
            "asking the cluster's DNS about what nodens cannot know"
        );
    }
}

fn stop_on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let signalled = stop.clone();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        signalled.cancel();
    });
    Ok(stop)
}
