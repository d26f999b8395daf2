//! What the listeners share.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use arc_swap::{ArcSwap, ArcSwapOption};
use nodens_account::Accounts;
use nodens_config::Limits;
use nodens_forward::Forwarder;
use nodens_metrics::{self as metrics, Counter, Gauge, Registry};
use nodens_zone::{Pods, Zone};
use tokio::runtime::Handle;

use crate::clients::Clients;
use crate::sync_wait::SyncWait;
use crate::telemetry::failures::{Failure, Failures};
use crate::telemetry::metrics::{StatsCollector, Totals};
use crate::telemetry::tap::{ClientTest, Subscriber, Subscription, Tap};
use nodens_config::EventFilter;
use nodens_resolve::{Scope, ServerConfig};

pub struct Server {
    pub(crate) zone: Arc<ArcSwap<Zone>>,
    pub(crate) config: ArcSwap<ServerConfig>,
    config_changes: AtomicU64,
    pub(crate) forwarder: Arc<Forwarder>,
    pub clients: Arc<Clients>,
    pub(crate) failures: Failures,
    pub(crate) tap: Arc<Tap>,
    pub(crate) accounts: Accounts,
    /// The queries that wait. Lookups may go on without one.
    pub(crate) in_flight: Gauge,
    pub(crate) question_hasher: foldhash::quality::RandomState,
    pub(crate) sync_wait: SyncWait,
    pub(crate) stats: StatsCollector,
    pub(crate) runtime: Handle,
    pub(crate) not_allowed: Counter,
    cut_off: Gauge,
}

impl Server {
    /// Call it on the runtime that is to carry TCP and the forwarder.
    pub fn new(
        zone: Arc<ArcSwap<Zone>>,
        pods: Arc<ArcSwapOption<Pods>>,
        config: ServerConfig,
        forwarder: Arc<Forwarder>,
        limits: Limits,
        registry: &mut Registry,
    ) -> Arc<Self> {
        Arc::new(Self {
            not_allowed: metrics::DNS_NOT_ALLOWED.register(registry),
            clients: Arc::new(Clients::new(pods)),
            failures: Failures::default(),
            tap: Arc::default(),
            cut_off: metrics::INDEX_CUT_OFF.register(registry),
            stats: StatsCollector::new(&config.zone.domain, registry),
            zone,
            config: ArcSwap::from_pointee(config),
            config_changes: AtomicU64::new(0),
            forwarder,
            accounts: Accounts::new(limits, registry),
            in_flight: metrics::DNS_REQUESTS_IN_FLIGHT.register(registry),
            question_hasher: foldhash::quality::RandomState::default(),
            sync_wait: SyncWait::default(),
            runtime: Handle::current(),
        })
    }

    pub fn config(&self) -> Arc<ServerConfig> {
        self.config.load_full()
    }

    pub fn totals(&self) -> Totals {
        self.stats.totals()
    }

    /// Subscribes to the queries that pass `filter`, and whose client passes `test`.
    pub fn subscribe(
        &self,
        filter: EventFilter,
        test: Option<ClientTest>,
    ) -> (Subscription, Subscriber) {
        self.tap.subscribe(filter, test, Arc::clone(&self.clients))
    }

    /// Returns once a query has failed since the last [`Self::take_failures`].
    pub async fn any_failure(&self) {
        self.failures.any().await;
    }

    pub fn take_failures(&self) -> impl Iterator<Item = (IpAddr, Vec<Failure>)> {
        self.failures.take().into_iter()
    }

    /// The DNS policies that apply to a client now.
    pub fn scope(&self, client: IpAddr) -> Option<Scope> {
        let zone = self.zone.load();
        let table = self.clients.table(&self.config.load().policies, &zone);
        let scope = table.scope(client, &zone);
        scope.map(std::borrow::Cow::into_owned)
    }

    pub fn set_config(&self, config: ServerConfig) {
        self.cut_off.set(config.cut_off.into());
        self.config.store(Arc::new(config));
        self.config_changes.fetch_add(1, Release);
    }

    /// Changes after the settings have, or the cache has been purged. Read it before making a
    /// `RequestContext`.
    #[inline]
    pub(crate) fn epoch(&self) -> u64 {
        self.config_changes.load(Acquire) + self.forwarder.purges()
    }
}
