//! Filling the zone, from files or from the API.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use arc_swap::{ArcSwap, ArcSwapOption};
use nodens_config::ZoneSource;
use nodens_kube::{Api, Reflector, Slices, WatchOptions, read_files};
use nodens_zone::{Pods, Zone};
use prometheus_client::registry::Registry;

pub(crate) async fn api(source: &ZoneSource, context: Option<&str>) -> Result<Api> {
    let kubeconfig = source.kubeconfig.as_deref();
    Ok(Api::in_context(kubeconfig, context, source.api_server.clone()).await?)
}

/// For a person who is waiting: returns once `zone` is filled, or at the first failure.
pub(crate) async fn read(
    source: &ZoneSource,
    context: Option<&str>,
    zone: &Arc<ArcSwap<Zone>>,
) -> Result<Option<Reflector>> {
    let options = WatchOptions {
        slices: Slices::All,
        pods_on: None,
        timeout: Duration::from_mins(1),
        list_spread: Duration::ZERO,
    };
    let reflector = start(
        source,
        context,
        options,
        zone,
        &Arc::default(),
        &mut Registry::default(),
    )
    .await?;
    while let Some(reflector) = &reflector
        && tokio::time::timeout(Duration::from_millis(100), reflector.synced())
            .await
            .is_err()
    {
        if let Some(problem) = reflector.problems().first() {
            bail!("{problem}");
        }
    }
    Ok(reflector)
}

/// Fills `zone` from files, or starts the watches that keep it filled.
pub(crate) async fn start(
    source: &ZoneSource,
    context: Option<&str>,
    options: WatchOptions,
    zone: &Arc<ArcSwap<Zone>>,
    pods: &Arc<ArcSwapOption<Pods>>,
    registry: &mut Registry,
) -> Result<Option<Reflector>> {
    if !source.from.is_empty() {
        tracing::info!(from = ?source.from, "reading the cluster from files");
        zone.store(Arc::new(read_files(&source.from)?));
        return Ok(None);
    }
    let api = api(source, context).await?;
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
