//! The settings that say which names the cluster has, and what the routes do with the others.

use std::collections::HashSet;
use std::net::SocketAddr;

use anyhow::{Result, bail, ensure};
use nodens_resolve::{RouteAction, RouteRule, RouteRules};
use nodens_wire::Name;
use nodens_zone::{Selection, Selector, ZoneConfig};

use crate::routes::Route;
use crate::settings::{AnswerSettings, Settings};
use crate::values::{
    EmptyServices, Fallthrough, NodeZone, PodRecords, PrivateReverse, SameZone, Switch, Watch,
};

impl Settings {
    pub(crate) fn zone(&self, listen: &[SocketAddr], has_cluster_dns: bool) -> Result<ZoneConfig> {
        let answers = &self.answers;
        let mut name_servers: Vec<_> = listen
            .iter()
            .map(SocketAddr::ip)
            .filter(|address| !address.is_unspecified())
            .collect();
        name_servers.sort_unstable();
        name_servers.dedup();
        let from_env = || std::env::var("NODE_ZONE").ok()?.parse().ok();
        let is_given = |zone: &NodeZone| !zone.0.is_empty();
        let node_zone = answers.node_zone.clone().filter(is_given).or_else(from_env);
        let config = ZoneConfig {
            domain: self.startup.cluster_domain.0.clone(),
            ttl: answers.ttl.0,
            pod_names: answers.pod_names,
            pod_records: match answers.pod_records {
                PodRecords::Switch(Switch(true)) => nodens_zone::PodRecords::On,
                PodRecords::Switch(Switch(false)) => nodens_zone::PodRecords::Off,
                PodRecords::Verified if has_cluster_dns => nodens_zone::PodRecords::Verified,
                PodRecords::Verified => nodens_zone::PodRecords::EndpointsOnly,
            },
            name_servers,
            selection: Selection {
                namespaces: answers
                    .namespaces
                    .iter()
                    .map(|name| name.0.clone())
                    .collect(),
                namespace_labels: Selector::all_of(&answers.namespace_labels),
                service_labels: Selector::all_of(&answers.service_labels),
            },
            deny_empty_services: answers.empty_services == EmptyServices::Nxdomain,
            external_domain: answers.external_domain.clone().and_then(|domain| domain.0),
            clusterset_domain: answers.multicluster.clone().and_then(|domain| domain.0),
            zonal: answers.zonal.0,
            same_zone: answers.same_zone == SameZone::Prefer,
            hides_serial: false,
            node_zone: node_zone.filter(is_given).map(|zone| zone.0),
        };
        ensure!(
            !config.deny_empty_services || self.startup.watch == Watch::All,
            "empty-services: nxdomain needs every Service's slices, and so watch: all"
        );
        ensure!(
            !config.same_zone || self.startup.watch != Watch::Services,
            "same-zone needs the slices of headless Services, which watch: services leaves out"
        );
        for (setting, domain) in [
            ("multicluster", &config.clusterset_domain),
            ("external-domain", &config.external_domain),
        ] {
            let Some(domain) = domain else { continue };
            let first = config.domain_of(domain).unwrap_or(domain);
            ensure!(
                std::ptr::eq(first, domain),
                "{setting} is {domain}, but those names are answered as part of {first} already"
            );
            let is_reverse = domain.labels().last() == Some(b"arpa");
            ensure!(
                !is_reverse
                    || domain.labels().count() > 1
                        && !domain.is_reverse_v4()
                        && !domain.is_reverse_v6(),
                "{setting} is {domain}, which would take the reverse names"
            );
        }
        Ok(config)
    }
}

impl AnswerSettings {
    pub(crate) fn hides_cluster_names(&self) -> bool {
        !(self.namespaces.is_empty()
            && self.namespace_labels.is_empty()
            && self.service_labels.is_empty()
            && self.empty_services != EmptyServices::Nxdomain
            && matches!(self.pod_records, PodRecords::Switch(Switch(true))))
    }

    /// The zones whose missing names are put to the cluster's DNS; `on` is the root. Reverse zones,
    /// which a Corefile lists there, need no mention: an unknown address always goes on.
    pub(crate) fn fallthrough(&self, zone: &ZoneConfig) -> Result<Vec<Name>> {
        if let [Fallthrough::Switch(Switch(all))] = self.fallthrough[..] {
            return Ok(Vec::from_iter(all.then_some(Name::ROOT)));
        }
        let mut zones = Vec::new();
        for one in &self.fallthrough {
            let Fallthrough::Zone(name) = one else {
                bail!("fallthrough is on, off or a list of zones, and no mixture of those");
            };
            let mut domains = (zone.clusterset_domain.iter())
                .chain(&zone.external_domain)
                .chain([&zone.domain]);
            if zone.domain_of(name).is_some() || domains.any(|domain| domain.below(name).is_some())
            {
                zones.push(Name::clone(name));
            } else {
                ensure!(
                    name.is_reverse_v4() || name.is_reverse_v6(),
                    "fallthrough has {name}, where nodens denies nothing; to send it to the cluster's DNS, give it a route"
                );
            }
        }
        Ok(zones)
    }

    /// With a warning for each route that no name can reach.
    pub(crate) fn route_rules(
        &self,
        routes: &[Route],
        zone: &ZoneConfig,
        warnings: &mut Vec<String>,
    ) -> RouteRules {
        let mut rules = RouteRules::default();
        let mut reverse_routes = HashSet::new();
        for route in routes {
            let name = route.zone.to_name();
            let mut rule = route.policy.rule;
            if let Some(domain) = zone.domain_of(&name) {
                // Upstreams that are meant for outside names must never hear of the cluster's.
                let depth = domain.labels().count() + usize::from(*domain == zone.domain);
                rule.takes_unknown_names = route.upstreams_named_at >= depth;
                if name == zone.domain {
                    warnings.push(format!("the route for {name} is never used, since nodens answers the cluster domain itself; see fallthrough"));
                } else if !rule.takes_unknown_names {
                    warnings.push(format!("the route for {name} is never used: within {domain}, a route must name its upstreams"));
                }
            }
            rules.add(&name, rule);
            if route.upstreams_named_at == name.labels().count() && name != Name::ROOT {
                rules.claim(&name);
            }
            // A route for all reverse names, or for the root, names no network.
            if (name.is_reverse_v4() || name.is_reverse_v6()) && name.labels().count() > 2 {
                reverse_routes.insert(route.zone.clone());
            }
        }
        if self.private_reverse == PrivateReverse::Nxdomain {
            let deny = RouteRule {
                action: RouteAction::Nxdomain,
                ..RouteRule::PLAIN
            };
            let networks = PRIVATE_NETWORKS.iter().flat_map(|network| network.parse());
            for zone in networks.flat_map(Name::reverse_zones) {
                if !zone.suffixes().any(|above| reverse_routes.contains(above)) {
                    rules.add(&zone, deny);
                }
            }
        }
        rules
    }
}

/// RFC 1918, link-local and unique local addresses (RFC 6303), and the shared range (RFC 7793).
const PRIVATE_NETWORKS: [&str; 7] = [
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "169.254.0.0/16",
    "100.64.0.0/10",
    "fc00::/7",
    "fe80::/10",
];
