//! The zone, kept in step with an API server by a thread of its own, so that no relist can delay
//! a query.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use nodens_zone::{Change, Id, Index, Kind, Object, Pods, Zone};
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::task::LocalSet;

use super::client::Api;
use super::health::{Health, Metrics};
use super::pods::PodWriter;
use super::resource::Resource;
use super::watcher::{Connect, Event, Watcher};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchOptions {
    pub slices: Slices,
    /// The node whose Pods are watched too, if any.
    pub pods_on: Option<String>,
    /// The longest that one watch request lasts, and so about the longest that silence goes unnoticed.
    pub timeout: Duration,
    /// The first lists begin at a random moment within this time.
    pub list_spread: Duration,
}

/// The EndpointSlices that are watched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Slices {
    All,
    Of(Id),
    None,
}

impl Slices {
    /// What is watched of `kind`, if anything.
    fn resource(&self, kind: Kind) -> Option<Resource<Object>> {
        match (kind, self) {
            (Kind::EndpointSlice, Self::Of(service)) => Some(Resource::slices_of(service)),
            (Kind::EndpointSlice, Self::None) => None,
            _ => Some(Resource::of(kind)),
        }
    }
}

/// The running watches.
pub struct Reflector {
    watches: Vec<Arc<Health>>,
    synced: watch::Receiver<bool>,
    /// When the first lists begin.
    first_list: Instant,
}

impl Reflector {
    /// Starts the thread. It stores a snapshot in `zone` after every change.
    pub fn start(
        api: Api,
        options: WatchOptions,
        zone: Arc<ArcSwap<Zone>>,
        pods: Arc<ArcSwapOption<Pods>>,
        registry: &mut Registry,
    ) -> io::Result<Self> {
        let metrics = Metrics::new(registry);
        let mut index = match options.slices {
            Slices::All => Index::default(),
            Slices::Of(_) | Slices::None => Index::services_only(),
        };
        let mut watches = Vec::new();
        for kind in Kind::ALL {
            match options.slices.resource(kind) {
                Some(resource) => {
                    let health = metrics.health(resource.collection.plural);
                    watches.push(ZoneWatch {
                        kind,
                        resource,
                        health,
                    });
                }
                // The index waits for a list of every kind.
                None => index.apply(Change::ListEnd(kind)),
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
            first_list: Instant::now() + wait,
        };
        let thread = WatchThread {
            api,
            options,
            metrics,
            watches,
            zone: ZoneWriter {
                index,
                zone,
                retired: Vec::new(),
                announce,
            },
            pods: PodWriter::new(pods),
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        std::thread::Builder::new()
            .name("watch".to_owned())
            .spawn(move || {
                std::thread::sleep(wait);
                runtime.block_on(thread.into_tasks());
            })?;
        Ok(reflector)
    }

    /// Waits for the first snapshot.
    pub async fn synced(&self) {
        // The sender lives as long as the process.
        let _ = self.synced.clone().wait_for(|&synced| synced).await;
    }

    /// The longest that a watch which is not running has heard nothing.
    pub fn outage(&self) -> Option<Duration> {
        let problems = self.watches.iter().filter_map(|watch| watch.problem());
        problems.map(|problem| problem.since_contact).max()
    }

    /// The longest that any watch has heard nothing.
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
    resource: Resource<Object>,
    health: Arc<Health>,
}

/// All that the thread owns.
struct WatchThread {
    api: Api,
    options: WatchOptions,
    metrics: Metrics,
    watches: Vec<ZoneWatch>,
    zone: ZoneWriter,
    pods: PodWriter,
}

impl WatchThread {
    /// One task for each watch. They share the zone's writer, and need no lock for it.
    fn into_tasks(self) -> LocalSet {
        let connect = || -> Connect {
            let api = self.api.clone();
            Box::new(move || api.client())
        };
        let tasks = LocalSet::new();
        let zone = Rc::new(RefCell::new(self.zone));
        for ZoneWatch {
            kind,
            resource,
            health,
        } in self.watches
        {
            let zone = Rc::clone(&zone);
            let sink = move |event| zone.borrow_mut().apply(kind, event);
            let watcher = Watcher::new(connect(), resource, health, sink);
            tasks.spawn_local(watcher.run(self.options.timeout));
        }
        if let Some(node) = &self.options.pods_on {
            let resource = Resource::pods_on(node);
            let health = self.metrics.health(resource.collection.plural);
            let mut pods = self.pods;
            let sink = move |event| pods.apply(event);
            let watcher = Watcher::new(connect(), resource, health, sink);
            tasks.spawn_local(watcher.run(self.options.timeout));
        }
        tasks
    }
}

/// Applies events to the index, and publishes a snapshot after each batch.
struct ZoneWriter {
    index: Index,
    zone: Arc<ArcSwap<Zone>>,
    /// Snapshots that a reader may still hold. They are kept so that no reader has to free one.
    retired: Vec<Arc<Zone>>,
    announce: watch::Sender<bool>,
}

impl ZoneWriter {
    fn apply(&mut self, kind: Kind, event: Event<Object>) {
        let change = match event {
            Event::ListStart => Change::ListStart(kind),
            Event::Listed(object) => Change::Listed(object),
            Event::ListEnd => Change::ListEnd(kind),
            Event::Put(object) => Change::Put(object),
            Event::Remove(id) => Change::Remove(kind, id),
            Event::Flush | Event::Disconnected => return self.publish(),
        };
        self.index.apply(change);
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
