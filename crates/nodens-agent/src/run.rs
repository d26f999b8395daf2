//! `nodens serve`: making the parts, and stopping them.

use std::collections::HashMap;
use std::os::unix::net::UnixListener;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use arc_swap::ArcSwap;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nodens_config::{ActiveSettings, EarlySettings, Flags, Machine, ProcessConfig};
use nodens_forward::Forwarder;
use nodens_kube::source::{self, Source};
use nodens_metrics::Registry;
use nodens_server::{Listeners, Server, ask_for_short_slices};
use nodens_zone::Zone;
use tokio::signal::unix::{SignalKind, signal};

use crate::acl_check::AclCheck;
use crate::admin::AdminPort;
use crate::control_server::ControlServer;
use crate::lifecycle::Lifecycle;
use crate::main_loop::MainLoop;
use crate::namespace_metrics::count_by_namespace;
use crate::observer::QueryObserver;
use crate::privileges::{Privileges, SupervisorLink};
use crate::protocol::{Request, Welcome};
use crate::query_log::QueryLog;
use crate::readiness::Readiness;
use crate::redirect::{DRAIN, RedirectCheck};
use crate::reload::{Reader, Reloader, WatchedFiles};
use crate::server_names::ServerNames;
use crate::signals::stop_signal;
use crate::sockets::{self, Endpoint};
use crate::status::StatusBoard;
use crate::{
    credentials, failed_start, failure_log, logging, memory, metrics, sandbox, supervisor, threads,
};

pub(crate) async fn serve(flags: Flags) -> Result<ExitCode> {
    memory::return_large_blocks();
    let link = SupervisorLink::inherited();
    if link.is_none() {
        let early = EarlySettings::read(&flags);
        if early.process().is_supervised {
            return supervisor::run(flags, early).await;
        }
    }
    Box::pin(run_server(flags, link))
        .await
        .map(|()| ExitCode::SUCCESS)
}

/// For a command line that is refused: `flags` are those that can be read. In a pod, the node fails
/// open first. Returns a status if the refusal has been printed, as a supervisor's server does.
pub async fn fail_open_before_exiting(flags: Flags) -> Option<ExitCode> {
    if let Some(link) = SupervisorLink::inherited() {
        failed_start::fail_open(&flags, &link).await;
        return None;
    }
    let early = EarlySettings::read(&flags);
    early.node_config().filter(|_| supervisor::is_in_a_pod())?;
    let status = supervisor::run(flags, early).await.ok();
    logging::flush();
    status
}

/// Reads the operator's own files, and then gives up all privileges. No thread starts before that.
async fn start(flags: Flags, link: Option<SupervisorLink>) -> Result<Start> {
    let mut reader = Reader {
        privileges: None,
        files: WatchedFiles::default(),
    };
    let settings = ActiveSettings::load(flags.clone(), Machine::Node, &mut reader);
    if let (Err(_), Some(link)) = (&settings, &link) {
        failed_start::fail_open(&flags, link).await;
    }
    let settings = settings?;
    let process = &settings.config.startup.process;
    ensure!(
        link.is_some() || !process.is_supervised,
        "node-setup and supervise must be flags, or be set in a settings file that is not a pipe"
    );
    let log = logging::init(process.log);
    let domain = &settings.config.server.zone.domain;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), %domain, "nodens is starting");
    // Every query in flight has a socket, and the usual soft limit is 1,024.
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    let mut source = source::open(&settings.config, None).await?;
    // The socket outlives a container, but not its pod.
    let has_run_before = sockets::control_path(process).exists();

    let board = Arc::<StatusBoard>::default();
    let mut welcome = Welcome::default();
    let mut privileges = Privileges::Own(process.clone());
    if let Some(link) = link {
        board.show_sandbox(&sandbox::enter()?);
        tokio::spawn(link.clone().send_heartbeats());
        credentials::follow(source.api_mut(), &link)?;
        // This also shows that the supervisor did not die before the sandbox tied the server to it.
        welcome = link
            .ask(Request::Hello)
            .await
            .context("the supervisor is gone")?;
        privileges = Privileges::Supervisor(link);
    }
    log.start()?;
    threads::reserve();
    *board.restarts.lock() = welcome.restarts;
    *board.supervisor_metrics.lock() = welcome.metrics;
    Ok(Start {
        settings,
        files: reader.files,
        source,
        log,
        privileges,
        board,
        has_run_before,
        listening: welcome.listening,
    })
}

struct Start {
    settings: ActiveSettings,
    files: WatchedFiles,
    source: Source,
    log: Arc<logging::Queue>,
    privileges: Privileges,
    board: Arc<StatusBoard>,
    has_run_before: bool,
    listening: Vec<std::net::SocketAddr>,
}

async fn run_server(flags: Flags, link: Option<SupervisorLink>) -> Result<()> {
    let hangup = signal(SignalKind::hangup())?;
    let Start {
        settings,
        files,
        source,
        log,
        privileges,
        board,
        has_run_before,
        listening,
    } = start(flags, link).await?;
    let startup = &settings.config.startup;
    let mut registry = Registry::default();
    metrics::register_process(&mut registry);
    let ours = registry.sub_registry_with_prefix(&startup.process.metrics_prefix);
    nodens_metrics::LOG_LINES_DROPPED.register_existing(ours, log.dropped.clone());
    let zone = Arc::new(ArcSwap::<Zone>::default());
    metrics::register_agent(ours, Arc::clone(&zone), startup.node_name.clone());
    let pods = Arc::default();
    let mut watch = startup.watch.clone();
    // After a crash no crowd starts, and the node is waiting.
    if has_run_before {
        watch.list_spread = Duration::ZERO;
    }
    let reflector = source.start(&settings.config, watch, &zone, &pods, ours)?;
    // After the watch's thread has started, whose long lists must give way to queries.
    ask_for_short_slices();
    let readiness = Readiness::new(Arc::clone(&zone), reflector);
    let forwarder = Forwarder::new(startup.cache_size, startup.limits.in_flight.total, ours);
    let server = Server::new(
        Arc::clone(&zone),
        pods,
        settings.config.server.clone(),
        Arc::clone(&forwarder),
        startup.limits,
        ours,
    );
    let observer = QueryObserver {
        server: Arc::clone(&server),
        zone: Arc::clone(&zone),
    };
    tokio::spawn(failure_log::run(observer.clone()));
    let query_log = QueryLog::new(observer.clone(), log);
    if startup.namespace_metrics {
        count_by_namespace(&observer, ours);
    }
    let control = ControlServer::new(
        &readiness,
        &board,
        &forwarder,
        observer.clone(),
        privileges.clone(),
    );
    let control = Arc::new(control);
    serve_commands(Arc::clone(&control), &privileges, &startup.process).await?;

    let admin_address = startup.process.admin;
    let settings = Reloader::start(
        settings,
        files,
        &privileges,
        &forwarder,
        &server,
        &board,
        ours,
    )
    .await;
    let mut main_loop = MainLoop {
        admin: AdminPort::new(
            admin_address,
            registry,
            &readiness,
            &board,
            &privileges,
            control,
        ),
        listeners: Listeners::new(Arc::clone(&server))?,
        lifecycle: Lifecycle::new(!listening.is_empty()),
        bound: HashMap::new(),
        left_out: Vec::new(),
        has_zone: false,
        server_names: ServerNames::default(),
        acl_check: AclCheck::default(),
        redirect_check: RedirectCheck::default(),
        query_log,
        settings,
        zone,
        forwarder,
        server,
        readiness,
        board,
        privileges,
    };
    let stop = stop_signal()?;
    let outcome =
        tokio::select! { fault = main_loop.run(&listening, hangup) => fault, () = stop => Ok(()) };
    shut_down(main_loop, outcome.is_ok()).await;
    failure_log::write(&observer);
    outcome
}

/// The addresses and rules stay, for the next agent and for failing open until it comes.
async fn shut_down(main_loop: MainLoop, is_asked_to: bool) {
    tracing::info!("stopping");
    main_loop.readiness.set(vec!["stopping".to_owned()]);
    let startup = &main_loop.settings.active.config.startup;
    if is_asked_to && startup.redirected_service.is_some() {
        tokio::time::sleep(DRAIN).await;
    }
    main_loop.privileges.stop().await;
    tokio::join!(main_loop.listeners.drain(), main_loop.admin.drain());
}

async fn serve_commands(
    control: Arc<ControlServer>,
    privileges: &Privileges,
    process: &ProcessConfig,
) -> Result<()> {
    let path = sockets::control_path(process);
    let socket = privileges.listen(Endpoint::Control).await;
    match socket.with_context(|| format!("cannot make the private socket {}", path.display())) {
        Ok(mut sockets) => {
            let listener = UnixListener::from(sockets.remove(0)).try_into()?;
            tokio::spawn(control.serve(listener));
        }
        Err(error) if process.socket.is_some() => return Err(error),
        Err(error) => {
            tracing::warn!("{error:#}; commands that talk to this agent need --socket PATH");
        }
    }
    Ok(())
}
