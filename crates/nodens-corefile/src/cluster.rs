//! The zones that come from the cluster's objects. A Corefile can have many; nodens has one of each kind.

use super::caddyfile::Directive;
use super::draft::Draft;
use super::plugins::Kubernetes;
use super::servers::{Outcome, Server, Servers};
use super::zone::Zone;

pub(super) struct Cluster<'a> {
    pub domain: Zone,
    /// Those of `external-domain` and `multicluster`.
    pub further: Vec<Zone>,
    /// Domains with the same names as the cluster's own, each with the plugin that serves it.
    pub copies: Vec<(Zone, &'a Directive)>,
    /// `None` in the Corefile of a node cache.
    pub plugin: Option<&'a Directive>,
}

/// Whether questions about `zone` get as far as the cluster's objects in this block.
fn serves<'a>(servers: &Servers<'a>, server: &Server<'a>, zone: &Zone) -> bool {
    servers.owns(server, zone)
        && matches!(
            server.outcome(zone),
            Outcome::Cluster | Outcome::ClusterFirst(_)
        )
}

fn set_options<'a>(main: &Kubernetes<'a>, draft: &mut Draft<'a>) {
    for (key, (value, option)) in &main.settings {
        if *key == "pod-records" && value == "verified" {
            draft.need_cluster_dns(option);
        }
        draft.set(option, key, value.clone());
    }
    if let Some(option) = main.api {
        let why = "nodens is taken to watch the same cluster, with credentials of its own";
        draft.remarks.note(option, why);
    }
}

impl<'a> Cluster<'a> {
    /// `expected` is the domain if the Corefile has none, and is preferred if it has several.
    pub(super) fn translate(servers: &Servers<'a>, expected: &Zone, draft: &mut Draft<'a>) -> Self {
        let plugins: Vec<_> = (servers.all.iter())
            .filter_map(|server| Some((server, server.plugins.kubernetes.as_ref()?)))
            .collect();
        let mut candidates = plugins.iter().flat_map(|&(server, plugin)| {
            let domains = plugin.domains.iter();
            domains.map(move |domain| (server, plugin, domain))
        });
        let best = candidates.clone().min_by_key(|&(server, plugin, domain)| {
            let is_reached = serves(servers, server, domain);
            (!is_reached, plugin.api.is_some(), domain != expected)
        });
        let mut cluster = Self {
            domain: best.map_or(expected, |(_, _, domain)| domain).clone(),
            further: Vec::new(),
            copies: Vec::new(),
            plugin: best.map(|(_, plugin, _)| plugin.directive),
        };
        draft.add_boundary(&cluster.domain);
        if let Some((_, main, _)) = best {
            let has_several = candidates.any(|(_, _, domain)| *domain != cluster.domain);
            // The aliases for other domains rely on it, so then even the default is written down.
            let domain = cluster.domain.to_string();
            if domain != "cluster.local" || cluster.domain != *expected || has_several {
                draft.set(main.directive, "cluster-domain", domain);
            }
            set_options(main, draft);
            for &(server, plugin) in &plugins {
                cluster.add_domains(servers, server, plugin, main, draft);
            }
        }
        cluster.add_further(servers, draft);
        cluster
    }

    fn add_domains(
        &mut self,
        servers: &Servers<'a>,
        server: &Server<'a>,
        plugin: &Kubernetes<'a>,
        main: &Kubernetes<'a>,
        draft: &mut Draft<'a>,
    ) {
        if !plugin.agrees_with(main) {
            let why = "nodens has one cluster, with the options of another kubernetes block";
            return draft.remarks.lost(plugin.directive, why);
        }
        for domain in &plugin.domains {
            if *domain == self.domain || !serves(servers, server, domain) {
                continue;
            }
            if self.domain.holds(domain) || domain.holds(&self.domain) {
                let why = "nodens has one cluster domain";
                draft.remarks.lost(plugin.directive, why);
            } else {
                self.copies.push((domain.clone(), plugin.directive));
            }
        }
    }

    fn add_further(&mut self, servers: &Servers<'a>, draft: &mut Draft<'a>) {
        let mut taken = Vec::new();
        for server in &servers.all {
            let external = (server.plugins.external.iter())
                .map(|plugin| ("external-domain", &plugin.scope.zones, plugin.directive));
            let multicluster = (server.plugins.kubernetes.iter())
                .map(|plugin| ("multicluster", &plugin.multicluster, plugin.directive));
            for (key, zones, directive) in external.chain(multicluster) {
                for zone in zones {
                    if zone.is_reverse() {
                        let why = "nodens has no PTR for external addresses";
                        draft.remarks.lost(directive, why);
                    } else if !serves(servers, server, zone) {
                        let why = format!("this block does not answer all of {zone}");
                        draft.remarks.lost(directive, why);
                    } else if taken.contains(&key) {
                        draft
                            .remarks
                            .lost(directive, format!("nodens has one {key}"));
                    } else {
                        taken.push(key);
                        draft.set(directive, key, zone.to_string());
                        self.further.push(zone.clone());
                    }
                }
            }
        }
    }

    /// The one of nodens's own zones that holds `name`.
    pub(super) fn zone_of(&self, name: &Zone) -> Option<&Zone> {
        let zones = [&self.domain].into_iter().chain(&self.further);
        zones
            .filter(|zone| zone.holds(name))
            .max_by_key(|zone| zone.ancestors().count())
    }

    /// Whether a Service or a pod can have a name in `zone`, which is in one of nodens's own.
    pub(super) fn can_have_names_in(&self, zone: &Zone) -> bool {
        let branches = ["svc", "pod"].map(|label| self.domain.child(label));
        !self.domain.is_above(zone) || branches.iter().flatten().any(|branch| branch.holds(zone))
    }
}
