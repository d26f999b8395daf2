//! Where the zone comes from.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use arc_swap::{ArcSwap, ArcSwapOption};
use nodens_kube::{Api, Reflector, Slices, WatchOptions, read_files};
use nodens_zone::{Pods, Zone};
use prometheus_client::registry::Registry;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    /// The API is used if there are none.
    pub from: Vec<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub api_server: Option<http::Uri>,
}

impl Source {
    pub(crate) async fn api(&self) -> Result<Api> {
        Ok(Api::new(self.kubeconfig.as_deref(), self.api_server.clone()).await?)
    }

    /// For a person who is waiting: returns once `zone` is filled, or at the first failure.
    pub(crate) async fn read(&self, zone: &Arc<ArcSwap<Zone>>) -> Result<Option<Reflector>> {
        let options = WatchOptions {
            slices: Slices::All,
            pods_on: None,
            timeout: Duration::from_mins(1),
            list_spread: Duration::ZERO,
        };
        let live = self
            .start(options, zone, &Arc::default(), &mut Registry::default())
            .await?;
        while let Some(live) = &live
            && tokio::time::timeout(Duration::from_millis(100), live.synced())
                .await
                .is_err()
        {
            if let Some(problem) = live.problems().first() {
                bail!("{problem}");
            }
        }
        Ok(live)
    }

    /// Fills `zone` from files, or starts the watches that keep it filled.
    pub(crate) async fn start(
        &self,
        options: WatchOptions,
        zone: &Arc<ArcSwap<Zone>>,
        pods: &Arc<ArcSwapOption<Pods>>,
        registry: &mut Registry,
    ) -> Result<Option<Reflector>> {
        if !self.from.is_empty() {
            tracing::info!(from = ?self.from, "reading the cluster from files");
            zone.store(Arc::new(read_files(&self.from)?));
            return Ok(None);
        }
        let api = self.api().await?;
        let kinds = match &options.slices {
            Slices::All => "Services, EndpointSlices and Namespaces".to_owned(),
            Slices::Of(service) => {
                format!("Services, Namespaces and the EndpointSlices of {service}")
            }
            Slices::None => "Services and Namespaces".to_owned(),
        };
        tracing::info!(api = %api.url(), "watching {kinds}");
        Ok(Some(Reflector::start(
            api,
            options,
            Arc::clone(zone),
            Arc::clone(pods),
            registry,
        )?))
    }
}
