//! In a pod, a server that cannot start still has the node fail open. Its environment has only one
//! address of each Service, so it asks the API for the other family's.

use std::time::Duration;

use anyhow::{Result, ensure};
use nodens_config::{EarlySettings, Flags};
use nodens_kube::{Api, UserClient, source};
use tokio::time::timeout;

use crate::privileges::SupervisorLink;
use crate::protocol::{Request, ServiceAddresses};
use crate::supervisor::is_in_a_pod;
use crate::{credentials, sandbox, threads};

const API_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) async fn fail_open(flags: &Flags, link: &SupervisorLink) {
    let mut early = EarlySettings::read(flags);
    if !is_in_a_pod() || early.node_config().is_none() {
        return;
    }
    let mut api = source::unchecked_api(&early.source(), None).await.ok();
    if sandbox::enter().is_err() {
        return;
    }
    let has_credentials = credentials::follow(api.as_mut(), link).is_ok();
    threads::reserve();
    tokio::spawn(link.clone().send_heartbeats());
    // The API may take long, or never answer.
    tell_supervisor(&early, link).await;
    if let Some(api) = api.filter(|_| has_credentials)
        && let Ok(Ok(())) = timeout(API_TIMEOUT, ask_the_api(&api, &mut early)).await
    {
        tell_supervisor(&early, link).await;
    }
}

async fn tell_supervisor(early: &EarlySettings, link: &SupervisorLink) {
    if let Some(config) = early.node_config() {
        let addresses = ServiceAddresses {
            cluster_dns: config.cluster_dns,
            taken: early.discovered.taken.clone(),
        };
        let _ = link.ask::<()>(Request::FailOpen(addresses)).await;
    }
}

async fn ask_the_api(api: &Api, early: &mut EarlySettings) -> Result<()> {
    ensure!(early.source().from.is_empty() && early.services().count() > 0);
    let api = UserClient::new(api)?;
    for (service, addresses) in early.services() {
        // The agent may list, but not get.
        let path = format!("/api/v1/namespaces/{}/services", service.namespace());
        let by_name = format!("metadata.name={}", service.name());
        let found = api.list(&path, None, Some(&by_name), |service| {
            let addresses = service["spec"]["clusterIPs"]
                .as_array()
                .into_iter()
                .flatten();
            addresses
                .filter_map(|address| address.as_str()?.parse().ok())
                .collect()
        });
        if let Some(found) = found.await?.pop() {
            *addresses = found;
        }
    }
    Ok(())
}
