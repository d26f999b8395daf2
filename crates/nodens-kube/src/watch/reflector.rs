//! The zone, kept in step with an API server by a thread of its own, so that no relist can delay
//! a query.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use nodens_config::{Slices, WatchOptions};
use nodens_metrics::Registry;
use nodens_zone::{Change, Feed, Index, Kind, Object, Pods, Zone};
use tokio::sync::{Notify, watch};
use tokio::task::LocalSet;

use super::client::Api;
use super::health::{Health, Metrics};
use super::pods::PodWriter;
use super::resource::Resource;
use super::watcher::{Connect, Event, Watcher};
use crate::UserClient;

/// What is watched of `kind`, if anything.
fn resource(slices: &Slices, kind: Kind) -> Option<Resource<Object>> {
    match (kind, slices) {
        (Kind::EndpointSlice, Slices::Of(service)) => Some(Resource::slices_of(service)),
        (Kind::EndpointSlice, Slices::Headless) => Some(Resource::headless_slices()),
        (Kind::EndpointSlice, Slices::None) | (Kind::ServiceImport, _) => None,
        _ => Some(Resource::of(kind)),
    }
}

/// The running watches.
pub struct Reflector {
    watches: Vec<Arc<Health>>,
    synced: watch::Receiver<bool>,
    /// `None` while ServiceImports are not watched.
    imports: watch::Sender<Option<Arc<Health>>>,
    wants_node_zone: Arc<Notify>,
    metrics: Metrics,
    /// When the first lists begin.
    first_list: Instant,
}

impl Reflector {
    /// Starts the thread. It stores a snapshot in `zone` after every change.
    /// `node` is the name of the node that the agent runs on.
    pub(crate) fn spawn(
        node: Option<String>,
        api: Api,
        options: WatchOptions,
        zone: Arc<ArcSwap<Zone>>,
        pods: Arc<ArcSwapOption<Pods>>,
        registry: &mut Registry,
    ) -> io::Result<Self> {
        let metrics = Metrics::new(registry);
        let mut index = match options.slices {
            Slices::All => Index::default(),
            Slices::Headless => Index::headless_only(),
            Slices::Of(_) | Slices::None => Index::services_only(),
        };
        let mut watches = Vec::new();
        let mut add = |kind, feed, resource: Resource<Object>| {
            let health = metrics.health(resource.name);
            watches.push(ZoneWatch {
                kind,
                feed,
                resource,
                health,
            });
        };
        if options.slices == Slices::Headless {
            add(
                Kind::EndpointSlice,
                Feed::Unmanaged,
                Resource::unmanaged_slices(),
            );
        }
        for kind in Kind::ALL {
            match resource(&options.slices, kind) {
                Some(resource) => add(kind, Feed::Main, resource),
                None if kind.is_optional() => {}
                // The index waits for a list of each of the others.
                None => index.apply(Feed::Main, Change::ListEnd(kind)),
            }
        }
        // An install starts every node's agent at once, and the API server would have to send all
        // their lists together.
        let wait = options.list_spread.mul_f64(fastrand::f64());
        if !wait.is_zero() {
            tracing::info!("{}", waiting(wait));
        }
        let (announce, synced) = watch::channel(false);
        let reflector = Self {
            watches: watches
                .iter()
                .map(|watch| Arc::clone(&watch.health))
                .collect(),
            synced,
            imports: watch::Sender::default(),
            wants_node_zone: Arc::default(),
            metrics: metrics.clone(),
            first_list: Instant::now() + wait,
        };
        let thread = WatchThread {
            api,
            options,
            metrics,
            watches,
            imports: reflector.imports.subscribe(),
            wants_node_zone: Arc::clone(&reflector.wants_node_zone),
            zone: ZoneWriter {
                node,
                index,
                zone,
                retired: Vec::new(),
                announce,
            },
            pods: PodWriter::new(pods),
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_keep_alive(Duration::MAX)
            .build()?;
        // The API server's name is looked up on such a thread. Tokio panics if it has none and cannot
        // start one, as on a node that has run out of process ids.
        drop(runtime.spawn_blocking(|| {}));
        std::thread::Builder::new()
            .name("watch".to_owned())
            .spawn(move || {
                #[cfg(target_os = "linux")]
                give_way_to_queries();
                std::thread::sleep(wait);
                runtime.block_on(thread.into_tasks());
            })?;
        Ok(reflector)
    }

    /// Starts or ends the watch of ServiceImports. Readiness does not depend on it.
    pub fn watch_imports(&self, is_wanted: bool) {
        if self.imports.borrow().is_some() != is_wanted {
            let name = Resource::of(Kind::ServiceImport).name;
            let health = is_wanted.then(|| self.metrics.health(name));
            self.imports.send_replace(health);
        }
    }

    /// Has the zone read from the label of the agent's Node, once.
    pub fn learn_node_zone(&self) {
        self.wants_node_zone.notify_one();
    }

    /// Why the watch of ServiceImports is not running, though it is wanted.
    pub fn import_problem(&self) -> Option<String> {
        Some(self.imports.borrow().as_ref()?.problem()?.text)
    }

    /// Waits for the first snapshot.
    pub async fn synced(&self) {
        // The sender lives as long as the process.
        let _ = self.synced.clone().wait_for(|&synced| synced).await;
    }

    /// Of the watches that are not running, the longest time since one heard from the API server.
    pub fn outage(&self) -> Option<Duration> {
        let problems = self.watches.iter().filter_map(|watch| watch.problem());
        problems.map(|problem| problem.since_contact).max()
    }

    /// The longest time since any of the watches heard from the API server.
    pub fn since_contact(&self) -> Option<Duration> {
        self.watches.iter().map(|watch| watch.since_contact()).max()
    }

    /// Why some watches are not running.
    pub fn problems(&self) -> Vec<String> {
        let problems = self.watches.iter().filter_map(|watch| watch.problem());
        let mut texts: Vec<_> = problems.map(|problem| problem.text).collect();
        if let Some(left) = self.first_list.checked_duration_since(Instant::now()) {
            texts.push(waiting(left));
        }
        texts
    }
}

fn waiting(left: Duration) -> String {
    format!(
        "waiting {:.0} s more before the first list, for list-spread",
        left.as_secs_f64().ceil()
    )
}

/// A watch that the zone depends on.
struct ZoneWatch {
    kind: Kind,
    feed: Feed,
    resource: Resource<Object>,
    health: Arc<Health>,
}

/// Lowers the calling thread's priority, so that a query need not wait for a list to be read.
/// Beside a flood of queries it still gets a quarter of the time.
/// Only Linux has a priority for each thread.
#[cfg(target_os = "linux")]
fn give_way_to_queries() {
    // Lowering a priority needs no privilege.
    let _ = rustix::process::nice(5);
}

/// All that the thread owns.
struct WatchThread {
    api: Api,
    options: WatchOptions,
    metrics: Metrics,
    watches: Vec<ZoneWatch>,
    imports: watch::Receiver<Option<Arc<Health>>>,
    wants_node_zone: Arc<Notify>,
    zone: ZoneWriter,
    pods: PodWriter,
}

impl WatchThread {
    /// One task for each watch. They share the zone's writer, and need no lock for it.
    fn into_tasks(self) -> LocalSet {
        let connect = || connector(&self.api);
        let tasks = LocalSet::new();
        let zone = Rc::new(RefCell::new(self.zone));
        for ZoneWatch {
            kind,
            feed,
            resource,
            health,
        } in self.watches
        {
            let zone = Rc::clone(&zone);
            let sink = move |event| zone.borrow_mut().apply(kind, feed, event);
            let watcher = Watcher::new(connect(), resource, health, sink);
            tasks.spawn_local(watcher.run(self.options.timeout));
        }
        let (api, wanted) = (self.api.clone(), self.wants_node_zone);
        tasks.spawn_local(learn_node_zone(api, wanted, Rc::clone(&zone)));
        let api = self.api.clone();
        tasks.spawn_local(follow_imports(
            api,
            self.imports,
            zone,
            self.options.timeout,
        ));
        if let Some(node) = &self.options.pods_on {
            let resource = Resource::pods_on(node);
            let health = self.metrics.health(resource.name);
            let mut pods = self.pods;
            let sink = move |event| pods.apply(event);
            let watcher = Watcher::new(connect(), resource, health, sink);
            tasks.spawn_local(watcher.run(self.options.timeout));
        }
        tasks
    }
}

fn connector(api: &Api) -> Connect {
    let api = api.clone();
    Box::new(move || api.pinging_client())
}

async fn learn_node_zone(
    api: Api,
    wanted: Arc<Notify>,
    zone: Rc<RefCell<ZoneWriter>>,
) -> Option<()> {
    wanted.notified().await;
    let path = format!("/api/v1/nodes/{}", zone.borrow().node.as_ref()?);
    let mut pause = Duration::from_secs(1);
    let node = loop {
        match async { UserClient::new(&api)?.get(&path).await }.await {
            Ok(node) => break node,
            Err(error) => tracing::warn!(
                "cannot read this node's zone, and goes by the EndpointSlices for now: {error}"
            ),
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 4).min(Duration::from_hours(1));
    };
    let label = node["metadata"]["labels"]["topology.kubernetes.io/zone"].as_str()?;
    let mut zone = zone.borrow_mut();
    zone.index.set_node_zone(label);
    zone.publish();
    Some(())
}

/// Watches ServiceImports whenever they are wanted.
async fn follow_imports(
    api: Api,
    mut wanted: watch::Receiver<Option<Arc<Health>>>,
    zone: Rc<RefCell<ZoneWriter>>,
    timeout: Duration,
) {
    let kind = Kind::ServiceImport;
    loop {
        let health = wanted.borrow_and_update().clone();
        let watching = async {
            let Some(health) = health else {
                zone.borrow_mut().forget_imports();
                return std::future::pending().await;
            };
            let sink = |event| zone.borrow_mut().apply(kind, Feed::Main, event);
            let watcher = Watcher::new(connector(&api), Resource::of(kind), health, sink);
            watcher.run(timeout).await;
        };
        tokio::select! {
            () = watching => {}
            Ok(()) = wanted.changed() => {}
        }
    }
}

/// Applies events to the index, and publishes a snapshot after each batch.
struct ZoneWriter {
    node: Option<String>,
    index: Index,
    zone: Arc<ArcSwap<Zone>>,
    /// Snapshots that a reader may still hold. They are kept so that no reader has to free one.
    retired: Vec<Arc<Zone>>,
    announce: watch::Sender<bool>,
}

impl ZoneWriter {
    fn apply(&mut self, kind: Kind, feed: Feed, event: Event<Object>) {
        let change = match event {
            Event::ListStart => Change::ListStart(kind),
            Event::Listed(object) => Change::Listed(object.seen_from(self.node.as_deref())),
            Event::ListEnd => Change::ListEnd(kind),
            Event::Put(object) => Change::Put(object.seen_from(self.node.as_deref())),
            Event::Remove(id) => Change::Remove(kind, id),
            Event::Flush | Event::Disconnected => return self.publish(),
        };
        self.index.apply(feed, change);
    }

    fn forget_imports(&mut self) {
        self.index.forget_imports();
        self.publish();
    }

    fn publish(&mut self) {
        if let Some(snapshot) = self.index.snapshot(crate::unix_now()) {
            self.retired.push(self.zone.swap(Arc::new(snapshot)));
            self.announce
                .send_if_modified(|synced| !std::mem::replace(synced, true));
        }
        self.retired
            .retain(|snapshot| Arc::strong_count(snapshot) > 1);
    }
}
