//! Whether the set-up does what it is for, by the proofs of real queries.

use std::net::IpAddr;

use super::{Node, Status};
use crate::firewall;
use crate::proof::{self, ArrivalProof, Arrivals};
use crate::ruleset::{DIVERT_PORT, Sensor};
use nodens_config::NodeConfig;

impl Node {
    pub(super) fn check_service(
        &mut self,
        config: &NodeConfig,
        unserved: &[IpAddr],
        status: &mut Status,
    ) {
        const IN_BPF: &str = "a network plugin may translate cluster IPs in BPF";
        let Some(service) = &self.options.take_service else {
            return;
        };
        let query = proof::query(&self.options.cluster_domain);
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
            let arrivals = proof.check(&query, address, &self.presence);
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
        let named = |fault| format!("take-service {service}: {fault}");
        status.findings.take_service = faults.into_iter().map(named).collect();
    }

    pub(super) fn check_fail_open(
        &mut self,
        config: &NodeConfig,
        unserved: &[IpAddr],
        status: &mut Status,
    ) {
        let untracked: Vec<_> = config
            .listen
            .iter()
            .filter(|&&address| firewall::has_notrack(address).unwrap_or(false))
            .collect();
        self.leftovers.set(untracked.len().try_into().unwrap_or(0));
        for address in &untracked {
            status.findings.warnings.push(format!(
                "iptables' raw table has NOTRACK rules for {address}, as NodeLocal DNSCache leaves them when it is killed; \
                 once it is gone, delete them (iptables -t raw -S) or set remove-nodelocaldns"
            ));
        }
        let mut works = false;
        let query = proof::query(&self.options.cluster_domain);
        self.diverts
            .retain(|backup, _| config.cluster_dns.contains(backup));
        for (ipv4, family) in [(true, "ipv4"), (false, "ipv6")] {
            let Some(local) = config.local(ipv4) else {
                continue;
            };
            let why_not = match config.backup(ipv4) {
                _ if self.sensor == Sensor::Blind && !self.lacking.contains(&Sensor::Tag) => {
                    Some("another server keeps the queries until this agent is synced".to_owned())
                }
                _ if self.sensor == Sensor::Blind => Some(
                    "nftables has no socket match here (CONFIG_NFT_SOCKET), and no owned tables (Linux 5.12)".to_owned(),
                ),
                None => Some("there is no --cluster-dns address in that family".to_owned()),
                Some(backup) if unserved.contains(&backup) => {
                    Some(format!("no DNS pod is behind {backup}"))
                }
                Some(_) if !status.fails_open => Some("the rules are not loaded".to_owned()),
                Some(backup) if !self.diverts.entry(backup).or_default().check(&query, local, backup) => {
                    Some(format!(
                        "a diverted query to port {DIVERT_PORT} of {backup} gets no answer; check that Service's target ports, and kube-proxy"
                    ))
                }
                Some(_) => (config.shared().filter(|shared| shared.is_ipv4() == ipv4)).find_map(|shared| {
                    if unserved.contains(&shared.ip()) {
                        return Some(format!("the Service of {shared} is gone"));
                    }
                    (untracked.contains(&&shared)).then(|| format!("NOTRACK rules keep kube-proxy from {shared}"))
                }),
            };
            works |= why_not.is_none();
            status.proven.extend(
                why_not
                    .is_none()
                    .then(|| format!("fail-open works for {family}")),
            );
            self.fail_open.set(family, why_not.is_none());
            status
                .findings
                .fail_open
                .extend(why_not.map(|why| format!("no fail-open for {family}: {why}")));
        }
        status.fails_open &= works;
    }
}
