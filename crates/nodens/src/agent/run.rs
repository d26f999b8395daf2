//! `nodens serve`: making the parts, and stopping them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use arc_swap::ArcSwap;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nodens_config::{Current, Flags, ReloadMetrics};
use nodens_forward::Forwarder;
use nodens_node::Node;
use nodens_server::{Listeners, Server};
use nodens_zone::Zone;
use prometheus_client::registry::Registry;

use super::admin::AdminPort;
use super::metrics;
use super::namespace_metrics::count_by_namespace;
use super::observer::Observatory;
use super::query_log::log_queries;
use super::readiness::Readiness;
use super::supervisor::{Progress, Supervisor};
use crate::control::protocol::default_socket_path;
use crate::control::server::{self as control, Control};
use crate::signals::stop_signal;
use crate::{logging, zone_source};

pub(crate) async fn run(flags: Flags) -> Result<()> {
    let settings = Current::load(flags)?;
    let fixed = &settings.resolved.fixed;
    let policy = &settings.resolved.policy;
    logging::init(fixed.log);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), domain = %policy.rules.domain, "nodens is starting");
    // Every query in flight has a socket, and the usual soft limit is 1,024.
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;

    let mut registry = Registry::default();
    metrics::register_process(&mut registry);
    let ours = registry.sub_registry_with_prefix(&fixed.metrics_prefix);
    let zone = Arc::new(ArcSwap::<Zone>::default());
    metrics::register_agent(ours, Arc::clone(&zone));
    let pods = Arc::default();
    let socket = fixed.socket.clone().unwrap_or_else(default_socket_path);
    let mut watch = fixed.watch.clone();
    // The socket outlives a container but not its pod. After a crash no crowd starts, and the node is waiting.
    if socket.exists() {
        watch.list_spread = Duration::ZERO;
    }
    let live = zone_source::start(&fixed.source, watch, &zone, &pods, ours).await?;
    let readiness = Readiness::new(Arc::clone(&zone), live);
    let forwarder = Forwarder::new(fixed.cache_size, fixed.limits.in_flight.total, ours);
    let server = Server::new(
        Arc::clone(&zone),
        Arc::clone(&pods),
        policy.clone(),
        Arc::clone(&forwarder),
        fixed.limits,
        ours,
    );
    let node = settings.resolved.node.as_ref().map(|_| Node::new(ours));
    let reloads = ReloadMetrics::new(ours);
    let observatory = Observatory {
        server: Arc::clone(&server),
        zone: Arc::clone(&zone),
        pods,
    };
    if fixed.query_log {
        log_queries(&observatory)?;
    }
    if fixed.namespace_metrics {
        count_by_namespace(&observatory, ours);
    }

    let control = Control::new(Arc::clone(&readiness), Arc::clone(&forwarder), observatory);
    match control::listen(&socket)
        .with_context(|| format!("cannot make the private socket {}", socket.display()))
    {
        Ok(listener) => {
            drop(tokio::spawn(Arc::new(control).serve(listener)));
        }
        Err(error) if fixed.socket.is_some() => return Err(error),
        Err(error) => {
            tracing::warn!("{error:#}; commands that talk to this agent need --socket PATH")
        }
    }

    let mut supervisor = Supervisor {
        admin: AdminPort::new(fixed.admin, registry, Arc::clone(&readiness)),
        listeners: Listeners::new(Arc::clone(&server))?,
        progress: Progress::default(),
        settings,
        reloads,
        zone,
        forwarder,
        server,
        readiness,
        node,
    };
    let stop = stop_signal()?;
    let outcome = tokio::select! { fault = supervisor.run() => fault, () = stop => Ok(()) };

    // The addresses and rules stay, for the next agent and for failing open until it comes.
    tracing::info!("stopping");
    supervisor.readiness.set(vec!["stopping".to_owned()]);
    tokio::join!(supervisor.listeners.drain(), supervisor.admin.drain());
    outcome
}
