//! Whether a network plugin redirects the DNS Service to this agent, as Cilium can.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use nodens_control::status::NO_REDIRECT;
use nodens_zone::{Id, Zone};

use crate::peer;

/// For how long an agent that is told to stop serves on, while it says that it is not ready. The
/// kubelet needs two probes to notice, and then the plugin must hear of it.
pub(crate) const DRAIN: Duration = Duration::from_secs(5);
const INTERVAL: Duration = Duration::from_secs(5);

pub(crate) fn address_of(service: &Id, zone: &Zone) -> Option<SocketAddr> {
    (zone.cluster_ips(service).first()).map(|&address| (address, 53).into())
}

#[derive(Default)]
pub(crate) struct RedirectCheck {
    proven_at: Option<Instant>,
}

impl RedirectCheck {
    /// It asks the Service who answers, as any pod on this node could.
    pub(crate) async fn problem(&mut self, service: &Id, zone: &Zone) -> Option<String> {
        if self.proven_at.is_some_and(|at| at.elapsed() < INTERVAL) {
            return None;
        }
        let outcome = match address_of(service, zone) {
            None => "has no cluster IP",
            Some(address) => match peer::is_nodens(address).await {
                Some(true) => {
                    self.proven_at = Some(Instant::now());
                    return None;
                }
                Some(false) => "leads to another server",
                None => "does not answer",
            },
        };
        Some(format!(
            "{NO_REDIRECT}: from this agent's pod, the Service {service} {outcome}"
        ))
    }
}
