//! Answering the server, which may be in an attacker's hands. So each request is checked against the
//! settings, which the supervisor has read itself.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::SystemTime;

use nodens_config::{EarlySettings, Flags, NodeConfig};
use nodens_metrics::{self as metrics, Counter, Family, Registry, encode_registry};
use serde_json::{Value, to_value};

use super::deaths::Death;
use super::files::NamedFiles;
use super::node::{self, NodeWorker};
use crate::protocol::{NodeReport, Request, Restarts, ServiceAddresses, Welcome};
use crate::sockets::{self, Endpoint};

/// How many different cluster IPs the server may ask for in the supervisor's life. A Service has two
/// at most, and gets others only if it is made anew.
const MAX_TAKEN_ADDRESSES: usize = 16;

pub(super) struct Supervisor {
    flags: Flags,
    settings: EarlySettings,
    /// Where the server may serve DNS.
    listen: Vec<SocketAddr>,
    ever_taken: HashSet<IpAddr>,
    sockets: HashMap<Endpoint, Vec<OwnedFd>>,
    files: NamedFiles,
    node: Option<NodeWorker>,
    is_stopping: bool,
    registry: Registry,
    restarts: Option<Restarts>,
    restarts_by_cause: Family<Counter, 1>,
}

fn refusal(cause: &str) -> io::Error {
    io::Error::other(format!("the supervisor refuses: {cause}"))
}

impl Supervisor {
    pub(super) fn new(flags: Flags, settings: EarlySettings) -> Self {
        let mut registry = Registry::with_prefix(&settings.process().metrics_prefix);
        let restarts_by_cause = metrics::SERVER_RESTARTS.register_family(&mut registry);
        for cause in Death::CAUSES {
            restarts_by_cause.with([cause]);
        }
        Self {
            node: (settings.node_config()).map(|config| NodeWorker::new(&mut registry, &config)),
            listen: settings.listen(),
            flags,
            settings,
            ever_taken: HashSet::new(),
            sockets: HashMap::new(),
            files: NamedFiles::default(),
            is_stopping: false,
            registry,
            restarts: None,
            restarts_by_cause,
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    pub(super) async fn fail_open_at_start(&self) {
        if let Some(config) = self.settings.node_config() {
            node::fail_open_at_start(config).await;
        }
    }

    /// Why a new server would not start as the first one did.
    pub(super) fn obstacle_to_restart(&self) -> Option<&'static str> {
        let now = EarlySettings::read(&self.flags);
        if !now.starts_as(&self.settings) {
            Some("and a setting that needs a restart has changed")
        } else if now.reads_a_pipe() {
            Some("and one of its files is a pipe, which cannot be read again")
        } else {
            None
        }
    }

    pub(super) fn has_restarted(&self) -> bool {
        self.restarts.is_some()
    }

    pub(super) fn count_restart(&mut self, death: &Death) {
        self.restarts_by_cause.with([death.cause()]).inc();
        self.restarts = Some(Restarts {
            count: self.restarts.as_ref().map_or(0, |earlier| earlier.count) + 1,
            last_at: SystemTime::now(),
            last_cause: death.to_string(),
        });
        // The new server reads the kubeconfig as it is now.
        self.files = NamedFiles::default();
    }

    pub(super) async fn answer(&mut self, request: Request) -> io::Result<(Value, Vec<OwnedFd>)> {
        let mut files = Vec::new();
        let reply = match request {
            Request::Heartbeat => Value::Null,
            Request::Hello => to_value(Welcome {
                listening: self.bound(),
                restarts: self.restarts.clone(),
                metrics: self.metrics(),
            })?,
            Request::Open(path) => {
                files.push(
                    self.files
                        .open(path, &self.flags, &self.settings.source())
                        .await?,
                );
                Value::Null
            }
            Request::List(folder) => self.files.list(&folder, &self.flags).await?.into(),
            Request::NodeAddresses => to_value(crate::clients::node_addresses())?,
            Request::IsShared(address) => self.is_shared(address)?.into(),
            Request::Listen(endpoint) => {
                files = self.listen(endpoint)?;
                files.len().into()
            }
            Request::Close(address) => {
                self.close(|endpoint| endpoint == Endpoint::Dns(address));
                Value::Null
            }
            Request::Stop => {
                self.is_stopping = true;
                self.close(|_| true);
                Value::Null
            }
            Request::SetUpNode {
                addresses,
                unserved,
                allow,
                role,
            } => {
                let mut config = self.node_config(&addresses)?;
                let allow = allow.iter().take(NodeConfig::MAX_NETWORKS);
                let allow: Result<_, _> = allow.map(|network| network.parse()).collect();
                config.allow = allow.map_err(|_| refusal("allow must list networks"))?;
                self.listen.clone_from(&config.listen);
                let node = self
                    .node
                    .as_mut()
                    .ok_or_else(|| refusal("node-setup was off at the start"))?;
                let status = node.reconcile(config, unserved, role).await?;
                let findings = node.findings();
                to_value(NodeReport {
                    status,
                    findings,
                    metrics: self.metrics(),
                })?
            }
            Request::FailOpen(addresses) => {
                node::fail_open_before_exiting(self.node_config(&addresses)?).await;
                Value::Null
            }
        };
        Ok((reply, files))
    }

    fn node_config(&mut self, addresses: &ServiceAddresses) -> io::Result<NodeConfig> {
        let ServiceAddresses { cluster_dns, taken } = addresses;
        let config = self.settings.node_config_with(cluster_dns, taken);
        let config = config.map_err(|error| refusal(&error.to_string()))?;
        let new = taken
            .iter()
            .filter(|address| !self.ever_taken.contains(address));
        if self.ever_taken.len() + new.count() > MAX_TAKEN_ADDRESSES {
            return Err(refusal(
                "take-service has had too many different cluster IPs",
            ));
        }
        self.ever_taken.extend(taken);
        Ok(config)
    }

    fn is_shared(&self, address: SocketAddr) -> io::Result<bool> {
        let endpoint = match address {
            _ if address == self.settings.process().admin => Endpoint::Admin,
            // A cluster IP is asked about before the set-up that adds it.
            _ if address.port() == 53 || self.listen.contains(&address) => Endpoint::Dns(address),
            _ => return Err(refusal("its settings do not have this address")),
        };
        Ok(!self.sockets.contains_key(&endpoint) && nodens_server::is_shared(address)?)
    }

    fn listen(&mut self, endpoint: Endpoint) -> io::Result<Vec<OwnedFd>> {
        if !self.sockets.contains_key(&endpoint) {
            if matches!(endpoint, Endpoint::Dns(address) if !self.listen.contains(&address)) {
                return Err(refusal("its settings do not have this address"));
            }
            self.sockets
                .insert(endpoint, sockets::bind(endpoint, &self.settings.process())?);
            self.announce();
        }
        self.sockets[&endpoint]
            .iter()
            .map(OwnedFd::try_clone)
            .collect()
    }

    fn close(&mut self, is_closing: impl Fn(Endpoint) -> bool) {
        let closing: Vec<_> = self
            .sockets
            .extract_if(|&endpoint, _| is_closing(endpoint))
            .collect();
        self.announce();
        drop(closing);
    }

    fn announce(&mut self) {
        let bound = self.bound();
        if let Some(node) = &mut self.node {
            node.announce(&bound);
        }
    }

    fn bound(&self) -> Vec<SocketAddr> {
        let mut bound: Vec<_> = (self.sockets.keys())
            .filter_map(|endpoint| match endpoint {
                Endpoint::Dns(address) => Some(*address),
                Endpoint::Admin | Endpoint::Control => None,
            })
            .collect();
        bound.sort_unstable();
        bound
    }

    fn metrics(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode_registry(&mut text, &self.registry);
        text
    }
}

#[cfg(test)]
mod tests;
