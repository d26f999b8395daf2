//! Filling the zone, from files or from the API.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use arc_swap::{ArcSwap, ArcSwapOption};
use nodens_config::{Config, Slices, WatchOptions, ZoneSource};
use nodens_metrics::Registry;
use nodens_zone::{Pods, Zone};

use crate::{Api, Reflector, read_files};

pub async fn api(source: &ZoneSource, context: Option<&str>) -> Result<Api> {
    let api = unchecked_api(source, context).await?;
    api.check()?;
    Ok(api)
}

/// It reads the kubeconfig, but runs no program that is named there.
pub async fn unchecked_api(source: &ZoneSource, context: Option<&str>) -> Result<Api> {
    let kubeconfig = source.kubeconfig.as_deref();
    Ok(Api::in_context(kubeconfig, context, source.api_server.clone()).await?)
}

/// For the commands, which do not retry: returns once `zone` is filled, or at the first failure.
pub async fn read(
    config: &Config,
    context: Option<&str>,
    zone: &Arc<ArcSwap<Zone>>,
) -> Result<Option<Reflector>> {
    let options = WatchOptions {
        slices: Slices::All,
        pods_on: None,
        timeout: Duration::from_mins(1),
        list_spread: Duration::ZERO,
    };
    let source = open(config, context).await?;
    let reflector = source.start(
        config,
        options,
        zone,
        &Arc::default(),
        &mut Registry::default(),
    )?;
    let is_filled = || {
        let zone = zone.load();
        zone.is_synced() && (zone.has_imports() || config.server.zone.clusterset_domain.is_none())
    };
    while let Some(reflector) = &reflector {
        // First, since a missing CRD is both a problem and an empty list.
        let problem = reflector.problems().into_iter().next();
        let problem = problem.or(reflector
            .import_problem()
            .filter(|_| zone.load().is_synced()));
        if is_filled() {
            break;
        }
        if let Some(problem) = problem {
            bail!("{problem}");
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(reflector)
}

pub enum Source {
    Files(Arc<Zone>),
    Api(Box<Api>),
}

/// Reads the manifests or the kubeconfig. It starts no thread, and connects to nothing.
pub async fn open(config: &Config, context: Option<&str>) -> Result<Source> {
    let source = &config.startup.source;
    if source.from.is_empty() {
        return Ok(Source::Api(Box::new(unchecked_api(source, context).await?)));
    }
    tracing::info!(from = ?source.from, "reading the cluster from files");
    let zone = read_files(&source.from, config.startup.node_name.as_deref())?;
    Ok(Source::Files(Arc::new(zone)))
}

impl Source {
    pub fn api_mut(&mut self) -> Option<&mut Api> {
        match self {
            Self::Api(api) => Some(api),
            Self::Files(_) => None,
        }
    }

    /// Fills `zone` from the files, or starts the watches that keep it filled.
    pub fn start(
        self,
        config: &Config,
        options: WatchOptions,
        zone: &Arc<ArcSwap<Zone>>,
        pods: &Arc<ArcSwapOption<Pods>>,
        registry: &mut Registry,
    ) -> Result<Option<Reflector>> {
        let api = match self {
            Self::Api(api) => *api,
            Self::Files(read) => {
                zone.store(read);
                return Ok(None);
            }
        };
        api.check()?;
        let node = config.startup.node_name.clone();
        let kinds = match &options.slices {
            Slices::All => "Services, EndpointSlices and Namespaces".to_owned(),
            Slices::Headless => {
                "Services, Namespaces and the EndpointSlices of headless Services".to_owned()
            }
            Slices::Of(service) => {
                format!("Services, Namespaces and the EndpointSlices of {service}")
            }
            Slices::None => "Services and Namespaces".to_owned(),
        };
        tracing::info!(api = %api.url(), "watching {kinds}");
        let reflector = Reflector::spawn(
            node,
            api,
            options,
            Arc::clone(zone),
            Arc::clone(pods),
            registry,
        )?;
        reflector.watch_imports(config.server.zone.clusterset_domain.is_some());
        Ok(Some(reflector))
    }
}
