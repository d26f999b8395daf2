//! The zone, kept in step with an API server by a thread of its own, so that no relist can delay
//! a query.

mod api;
mod backoff;
mod frames;
mod health;
mod pods;
mod resource;
mod watcher;

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use nodens_zone::{Change, Index, Kind, Object, Pods, Zone};
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::task::LocalSet;

pub use self::api::{Api, BadApi};
use self::health::{Health, Metrics};
use self::pods::PodWriter;
use self::resource::Resource;
pub use self::watcher::WatchOptions;
use self::watcher::{Event, Watcher};

pub struct Live {
    watches: Vec<Arc<Health>>,
    synced: watch::Receiver<bool>,
}

impl Live {
    /// Starts the thread. It stores a snapshot in `zone` after every change.
    pub fn start(
        api: Api,
        options: WatchOptions,
        zone: Arc<ArcSwap<Zone>>,
        pods: Arc<ArcSwapOption<Pods>>,
        registry: &mut Registry,
    ) -> io::Result<Self> {
        let metrics = Metrics::new(registry);
        let resources = Kind::ALL.map(|kind| {
            let resource = Resource::of(kind);
            (kind, metrics.health(resource.plural), resource)
        });
        let watches = resources.iter().map(|(_, health, _)| Arc::clone(health)).collect();
        let (announce, synced) = watch::channel(false);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("watch".to_owned()).spawn(move || {
            let writer = Rc::new(RefCell::new(Writer {
                index: Index::default(),
                zone,
                retired: Vec::new(),
                announce,
            }));
            let tasks = LocalSet::new();
            for (kind, health, resource) in resources {
                let writer = Rc::clone(&writer);
                let sink = move |event| writer.borrow_mut().apply(kind, event);
                tasks.spawn_local(Watcher::new(&api, resource, &options, health, sink).run());
            }
            if let Some(node) = &options.pods_on {
                let mut writer = PodWriter { published: pods, held: HashMap::new() };
                let (resource, sink) = (Resource::pods_on(node), move |event| writer.apply(event));
                tasks.spawn_local(Watcher::new(&api, resource, &options, metrics.health("pods"), sink).run());
            }
            runtime.block_on(tasks);
        })?;
        Ok(Self { watches, synced })
    }

    /// Waits for the first snapshot.
    pub async fn synced(&self) {
        // The sender lives as long as the process.
        let _ = self.synced.clone().wait_for(|&synced| synced).await;
    }

    /// The longest that a watch which is not running has heard nothing.
    pub fn outage(&self) -> Option<Duration> {
        self.watches.iter().filter_map(|watch| Some(watch.problem()?.1)).max()
    }

    /// Why some watches are not running.
    pub fn problems(&self) -> Vec<String> {
        self.watches.iter().filter_map(|watch| Some(watch.problem()?.0)).collect()
    }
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
            Event::Pause | Event::Lost => return self.publish(),
        });
    }

    fn publish(&mut self) {
        if let Some(snapshot) = self.index.snapshot(crate::unix_now()) {
            self.retired.push(self.zone.swap(Arc::new(snapshot)));
            self.announce.send_if_modified(|synced| !std::mem::replace(synced, true));
        }
        self.retired.retain(|snapshot| Arc::strong_count(snapshot) > 1);
    }
}
