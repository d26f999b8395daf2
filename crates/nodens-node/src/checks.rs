//! Whether the set-up does what it is for, by the proofs of real queries.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use nodens_config::NodeConfig;
use nodens_metrics::{self as metrics, Gauge, Registry};

use crate::firewall;
use crate::nodelocaldns::is_untracked;
use crate::observed::Observed;
use crate::plan::{Role, Wanted};
use crate::presence::Presence;
use crate::proof::{self, ArrivalProof, Arrivals, DivertProof, FailOpenGauge};
use crate::ruleset::{DIVERT_PORT, Detection};
use crate::status::Status;
use crate::sys;

pub(crate) struct Checks {
    presence: Presence,
    query: Vec<u8>,
    diverts: HashMap<IpAddr, DivertProof>,
    arrivals: HashMap<SocketAddr, ArrivalProof>,
    fail_open: FailOpenGauge,
    leftovers: Gauge,
    service_taken: Gauge,
}

impl Checks {
    pub(crate) fn new(registry: &mut Registry, config: &NodeConfig, presence: Presence) -> Self {
        Self {
            presence,
            query: proof::query(&config.cluster_domain),
            diverts: HashMap::new(),
            arrivals: HashMap::new(),
            fail_open: FailOpenGauge::register(registry),
            leftovers: metrics::NODE_LEFTOVER_NOTRACK.register(registry),
            service_taken: match config.take_service {
                Some(_) => metrics::NODE_SERVICE_TAKEN.register(registry),
                None => Gauge::default(),
            },
        }
    }

    pub(crate) fn run(
        &mut self,
        observed: &Observed,
        wanted: &Wanted<'_>,
        unserved: &[IpAddr],
        status: &mut Status,
    ) {
        let config = wanted.config;
        let is_missing = |shared: &SocketAddr| !observed.has_on_loopback(shared.ip());
        status.left_out = config.shared().filter(is_missing).collect();
        let mut untracked = 0;
        for address in wanted.listen(observed) {
            let warnings = &mut status.findings.warnings;
            if sys::has_legacy_firewall(address) {
                warnings.push(firewall::legacy_advice(address));
            }
            if is_untracked(observed, address) {
                untracked += 1;
                warnings.push(format!(
                    "iptables' raw table has NOTRACK rules for {address}, as NodeLocal DNSCache leaves them when it is killed; \
                     once it is gone, delete them (iptables -t raw -S) or set remove-nodelocaldns"
                ));
            }
        }
        self.leftovers.set(untracked);
        if wanted.role == Role::Owner {
            self.check_service(config, unserved, status);
        }
        self.check_fail_open(observed, wanted, unserved, status);
    }

    fn check_service(&mut self, config: &NodeConfig, unserved: &[IpAddr], status: &mut Status) {
        const IN_BPF: &str = "a network plugin may translate cluster IPs in BPF";
        let Some(service) = &config.take_service else {
            return;
        };
        self.arrivals
            .retain(|address, _| config.listen.contains(address));
        let mut faults = Vec::new();
        if config
            .shared()
            .all(|shared| unserved.contains(&shared.ip()))
        {
            faults.push("there is no such Service, or it has no cluster IP".to_owned());
        }
        let mut seen = Vec::new();
        for address in config.shared() {
            if status.left_out.contains(&address) {
                faults.push(format!(
                    "{address} stays with kube-proxy, since the rules for it cannot be loaded"
                ));
                continue;
            }
            let proof = self
                .arrivals
                .entry(address)
                .or_insert_with(ArrivalProof::new);
            let arrivals = proof.check(&self.query, address, &self.presence);
            if arrivals == Arrivals::None {
                faults.push(format!(
                    "no query for {address} reaches the agent; {IN_BPF}"
                ));
            }
            seen.push(arrivals);
        }
        // Pods of a dual-stack cluster mostly ask in one family.
        let taken = faults.is_empty() && seen.contains(&Arrivals::Pods);
        self.service_taken.set(taken.into());
        if taken {
            status.proven.push(format!("take-service {service} works"));
        } else if faults.is_empty() && seen.contains(&Arrivals::OnlyTheNode) {
            status.findings.warnings.push(format!(
                "take-service {service}: no pod's query has come lately; unless the pods are idle or ask elsewhere, {IN_BPF}"
            ));
        }
        let with_service = |fault| format!("take-service {service}: {fault}");
        status.findings.take_service = faults.into_iter().map(with_service).collect();
    }
    fn check_fail_open(
        &mut self,
        observed: &Observed,
        wanted: &Wanted<'_>,
        unserved: &[IpAddr],
        status: &mut Status,
    ) {
        let config = wanted.config;
        self.diverts
            .retain(|backup, _| config.cluster_dns.contains(backup));
        for (ipv4, family) in [(true, "ipv4"), (false, "ipv6")] {
            let Some(local) = config.local(ipv4) else {
                continue;
            };
            let outcome = divert_target(observed, wanted, ipv4).and_then(|backup| {
                let outcome = self.prove(local, backup, unserved);
                status.awaits_cluster_dns |= outcome.is_err();
                outcome?;
                let mut cluster_ips = config.shared().filter(|shared| shared.is_ipv4() == ipv4);
                cluster_ips.try_for_each(|shared| check_kube_proxy_has(shared, observed, unserved))
            });
            self.fail_open.set(family, outcome.is_ok());
            status.fails_open |= outcome.is_ok();
            match outcome {
                Ok(()) => status.proven.push(format!("fail-open works for {family}")),
                Err(why) => {
                    (status.findings.fail_open).push(format!("no fail-open for {family}: {why}"));
                }
            }
        }
    }

    fn prove(
        &mut self,
        local: SocketAddr,
        backup: IpAddr,
        unserved: &[IpAddr],
    ) -> Result<(), String> {
        if unserved.contains(&backup) {
            Err(format!("no DNS pod is behind {backup}"))
        } else if self
            .diverts
            .entry(backup)
            .or_default()
            .check(&self.query, local, backup)
        {
            Ok(())
        } else {
            Err(format!(
                "a diverted query to port {DIVERT_PORT} of {backup} gets no answer; check that Service's target ports, and kube-proxy"
            ))
        }
    }
}

/// Where the node's rules divert the queries of this family, or why they divert none.
fn divert_target(observed: &Observed, wanted: &Wanted<'_>, ipv4: bool) -> Result<IpAddr, String> {
    let cannot_detect = wanted.detection(observed) == Detection::None;
    let why_not = match wanted.config.backup(ipv4) {
        _ if observed.bpf_plugin.is_some() => {
            "the network plugin handles pods' packets in BPF, so the node's own queries prove nothing for them; `helm test` tries from a pod"
        }
        _ if cannot_detect && !wanted.unsupported.contains(&Detection::Tag) => {
            "another server keeps the queries until this agent is synced"
        }
        _ if cannot_detect => {
            "nftables has no socket match here (CONFIG_NFT_SOCKET), and no owned tables (Linux 5.12)"
        }
        None => "there is no --cluster-dns address in that family",
        Some(backup)
            if observed
                .intact_table()
                .is_some_and(|table| table.fails_open) =>
        {
            return Ok(backup);
        }
        Some(_) => "the rules are not loaded",
    };
    Err(why_not.to_owned())
}

/// A cluster IP fails open through kube-proxy's own rules.
fn check_kube_proxy_has(
    cluster_ip: SocketAddr,
    observed: &Observed,
    unserved: &[IpAddr],
) -> Result<(), String> {
    if unserved.contains(&cluster_ip.ip()) {
        Err(format!("the Service of {cluster_ip} is gone"))
    } else if is_untracked(observed, cluster_ip) {
        Err(format!("NOTRACK rules keep kube-proxy from {cluster_ip}"))
    } else {
        Ok(())
    }
}
