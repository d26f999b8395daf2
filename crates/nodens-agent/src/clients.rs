//! From a client's address to its pod.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use nodens_zone::{Pods, Zone};

use nodens_control::query_line::NODE;

const REFRESH: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub(super) struct Clients {
    own: Vec<IpAddr>,
    read: Option<Instant>,
}

impl Clients {
    /// `namespace/name`, or [`NODE`]. `pods` is the watch of this node's Pods, if it runs. Then it
    /// alone is believed, since a slice can still hold an address that has changed hands.
    pub(super) fn name(
        &mut self,
        client: IpAddr,
        zone: &Zone,
        pods: Option<&Pods>,
    ) -> Option<String> {
        if self.read.is_none_or(|read| read.elapsed() > REFRESH) {
            let addresses = nix::ifaddrs::getifaddrs()
                .into_iter()
                .flatten()
                .filter_map(|interface| interface.address);
            let ip = |address: nix::sys::socket::SockaddrStorage| {
                address
                    .as_sockaddr_in()
                    .map(|v4| v4.ip().into())
                    .or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
            };
            self.own = addresses.filter_map(ip).collect();
            self.read = Some(Instant::now());
        }
        match pods {
            _ if self.own.contains(&client) => Some(NODE.to_owned()),
            Some(pods) => pods.at(client).map(|pod| pod.id.to_string()),
            None => zone
                .pod_at(client)
                .map(|(namespace, name)| format!("{namespace}/{name}")),
        }
    }
}
