//! `nodens serve`: making the parts, and stopping them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use arc_swap::ArcSwap;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nodens_config::{ActiveSettings, Flags, Machine};
use nodens_control::client::default_socket_path;
use nodens_forward::Forwarder;
use nodens_metrics::Registry;
use nodens_node::Node;
use nodens_server::{Listeners, Server, ask_for_short_slices};
use nodens_zone::Zone;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::admin::AdminPort;
use super::control_server::{self, ControlServer};
use super::first_set_up;
use super::lifecycle::Lifecycle;
use super::memory;
use super::metrics;
use super::namespace_metrics::count_by_namespace;
use super::node_worker::NodeWorker;
use super::observer::QueryObserver;
use super::query_log::QueryLog;
use super::readiness::Readiness;
use super::reload::{Reloader, WatchedFiles};
use super::server_names::ServerNames;
use super::supervisor::Supervisor;
use crate::logging;
use crate::signals::stop_signal;
use nodens_kube::source;

async fn load_settings(flags: Flags, files: &mut WatchedFiles) -> Result<ActiveSettings> {
    first_set_up::fail_open(&flags).await;
    let settings = ActiveSettings::load(flags.clone(), Machine::Node, |path| files.read(path));
    if settings.is_err() {
        first_set_up::fail_open_before_exiting(&flags).await;
    }
    settings
}

pub(crate) async fn run(flags: Flags) -> Result<()> {
    ensure!(
        Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread,
        "the server and the forwarder need a runtime with one thread"
    );
    memory::return_large_blocks();
    let mut files = WatchedFiles::default();
    let settings = load_settings(flags, &mut files).await?;
    let startup = &settings.config.startup;
    let server_config = &settings.config.server;
    let log = logging::init(startup.log)?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), domain = %server_config.zone.domain, "nodens is starting");
    // Every query in flight has a socket, and the usual soft limit is 1,024.
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;

    let mut registry = Registry::default();
    metrics::register_process(&mut registry);
    let ours = registry.sub_registry_with_prefix(&startup.metrics_prefix);
    nodens_metrics::LOG_LINES_DROPPED.register_existing(ours, log.dropped.clone());
    let zone = Arc::new(ArcSwap::<Zone>::default());
    metrics::register_agent(ours, Arc::clone(&zone));
    let pods = Arc::default();
    let socket = startup.socket.clone().unwrap_or_else(default_socket_path);
    let mut watch = startup.watch.clone();
    // The socket outlives a container but not its pod. After a crash no crowd starts, and the node is waiting.
    if socket.exists() {
        watch.list_spread = Duration::ZERO;
    }
    let reflector = source::start(&settings.config, None, watch, &zone, &pods, ours).await?;
    // After the watch's thread has started, whose long lists must give way to queries.
    ask_for_short_slices();
    let readiness = Readiness::new(Arc::clone(&zone), reflector);
    let forwarder = Forwarder::new(startup.cache_size, startup.limits.in_flight.total, ours);
    let server = Server::new(
        Arc::clone(&zone),
        Arc::clone(&pods),
        server_config.clone(),
        Arc::clone(&forwarder),
        startup.limits,
        ours,
    );
    let node = settings
        .config
        .node
        .as_ref()
        .map(|config| NodeWorker::new(Node::new(ours, config)));
    let observer = QueryObserver::new(Arc::clone(&server), Arc::clone(&zone), pods);
    let query_log = QueryLog::new(observer.clone(), log);
    if startup.namespace_metrics {
        count_by_namespace(&observer, ours);
    }

    let board = Arc::default();
    let control = ControlServer::new(&readiness, &board, &forwarder, observer);
    match control_server::listen(&socket)
        .with_context(|| format!("cannot make the private socket {}", socket.display()))
    {
        Ok(listener) => {
            drop(tokio::spawn(Arc::new(control).serve(listener)));
        }
        Err(error) if startup.socket.is_some() => return Err(error),
        Err(error) => {
            tracing::warn!("{error:#}; commands that talk to this agent need --socket PATH");
        }
    }

    let admin_address = startup.admin;
    let settings = Reloader::start(settings, files, &forwarder, &server, &board, ours).await?;
    let mut supervisor = Supervisor {
        admin: AdminPort::new(admin_address, registry, Arc::clone(&readiness)),
        listeners: Listeners::new(Arc::clone(&server))?,
        lifecycle: Lifecycle::default(),
        bound: HashMap::new(),
        server_names: ServerNames::default(),
        query_log,
        settings,
        zone,
        forwarder,
        server,
        readiness,
        board,
        node,
    };
    let stop = stop_signal()?;
    let outcome = tokio::select! { fault = supervisor.run() => fault, () = stop => Ok(()) };

    // The addresses and rules stay, for the next agent and for failing open until it comes.
    tracing::info!("stopping");
    supervisor.readiness.set(vec!["stopping".to_owned()]);
    supervisor.announce(&[]).await;
    tokio::join!(supervisor.listeners.drain(), supervisor.admin.drain());
    outcome
}
