//! Where the zone comes from.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use arc_swap::ArcSwap;
use nodens_kube::{Api, Live, WatchOptions, read_files};
use nodens_zone::Zone;
use prometheus_client::registry::Registry;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    /// The API is used if there are none.
    pub from: Vec<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub api_server: Option<http::Uri>,
}

impl Source {
    /// Fills `zone` from files, or starts the watches that keep it filled.
    pub(crate) async fn start(
        &self,
        options: WatchOptions,
        zone: &Arc<ArcSwap<Zone>>,
        registry: &mut Registry,
    ) -> Result<Option<Live>> {
        if !self.from.is_empty() {
            tracing::info!(from = ?self.from, "reading the cluster from files");
            zone.store(Arc::new(read_files(&self.from)?));
            return Ok(None);
        }
        let api = Api::new(self.kubeconfig.as_deref(), self.api_server.clone()).await?;
        tracing::info!(api = %api.url(), "watching Services, EndpointSlices and Namespaces");
        Ok(Some(Live::start(api, options, Arc::clone(zone), registry)?))
    }
}
