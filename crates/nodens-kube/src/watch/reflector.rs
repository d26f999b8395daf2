//! The zone, kept in step with an API server by a thread of its own, so that no relist can delay
//! a query.

use std::cell::RefCell;
use std::collections::HashMap;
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
use super::watcher::{Event, Watcher};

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

pub struct Reflector {
    watches: Vec<Arc<Health>>,
    synced: watch::Receiver<bool>,
    /// When the first lists begin.
    turn: Instant,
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
        let (index, slices) = match &options.slices {
            Slices::All => (Index::default(), Some(Resource::of(Kind::EndpointSlice))),
            Slices::Of(service) => (Index::services_only(), Some(Resource::slices_of(service))),
            Slices::None => {
                let mut index = Index::services_only();
                index.apply(Change::ListEnd(Kind::EndpointSlice));
                (index, None)
            }
        };
        let resources: Vec<_> = ([Kind::Namespace, Kind::Service]
            .map(|kind| (kind, Resource::of(kind)))
            .into_iter())
        .chain(slices.map(|slices| (Kind::EndpointSlice, slices)))
        .map(|(kind, resource)| (kind, metrics.health(resource.plural), resource))
        .collect();
        let watches = resources
            .iter()
            .map(|(_, health, _)| Arc::clone(health))
            .collect();
        // An install starts every node's agent at once, and the API server would have to send all their lists together.
        let wait = options.list_spread.mul_f64(fastrand::f64());
        if !wait.is_zero() {
            tracing::info!("{}", waiting(wait));
        }
        let (announce, synced) = watch::channel(false);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        std::thread::Builder::new()
            .name("watch".to_owned())
            .spawn(move || {
                std::thread::sleep(wait);
                let writer = Rc::new(RefCell::new(Writer {
                    index,
                    zone,
                    retired: Vec::new(),
                    announce,
                }));
                let tasks = LocalSet::new();
                for (kind, health, resource) in resources {
                    let writer = Rc::clone(&writer);
                    let sink = move |event| writer.borrow_mut().apply(kind, event);
                    tasks.spawn_local(
                        Watcher::new(&api, resource, options.timeout, health, sink).run(),
                    );
                }
                if let Some(node) = &options.pods_on {
                    let mut writer = PodWriter {
                        published: pods,
                        held: HashMap::new(),
                    };
                    let resource = Resource::pods_on(node);
                    let sink = move |event| writer.apply(event);
                    tasks.spawn_local(
                        Watcher::new(
                            &api,
                            resource,
                            options.timeout,
                            metrics.health("pods"),
                            sink,
                        )
                        .run(),
                    );
                }
                runtime.block_on(tasks);
            })?;
        Ok(Self {
            watches,
            synced,
            turn: Instant::now() + wait,
        })
    }

    /// Waits for the first snapshot.
    pub async fn synced(&self) {
        // The sender lives as long as the process.
        let _ = self.synced.clone().wait_for(|&synced| synced).await;
    }

    /// The longest that a watch which is not running has heard nothing.
    pub fn outage(&self) -> Option<Duration> {
        self.watches
            .iter()
            .filter_map(|watch| Some(watch.problem()?.1))
            .max()
    }

    /// Why some watches are not running.
    pub fn problems(&self) -> Vec<String> {
        let wait = self
            .turn
            .checked_duration_since(Instant::now())
            .map(waiting);
        self.watches
            .iter()
            .filter_map(|watch| Some(watch.problem()?.0))
            .chain(wait)
            .collect()
    }
}

fn waiting(left: Duration) -> String {
    format!(
        "waiting {:.0} s more before the first list, for list-spread",
        left.as_secs_f64().ceil()
    )
}

struct Writer {
    index: Index,
    zone: Arc<ArcSwap<Zone>>,
    /// Snapshots that a reader may still hold. They are kept so that no reader has to free one.
    retired: Vec<Arc<Zone>>,
    announce: watch::Sender<bool>,
}

impl Writer {
    fn apply(&mut self, kind: Kind, event: Event<Object>) {
        self.index.apply(match event {
            Event::ListStart => Change::ListStart(kind),
            Event::Listed(object) => Change::Listed(object),
            Event::ListEnd => Change::ListEnd(kind),
            Event::Put(object) => Change::Put(object),
            Event::Remove(id) => Change::Remove(kind, id),
            Event::Flush | Event::Disconnected => return self.publish(),
        });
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
