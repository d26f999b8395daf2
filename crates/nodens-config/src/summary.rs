//! What the settings come to, one fact to a line.

use std::collections::HashMap;

use nodens_resolve::{RouteAction, RouteRule};
use nodens_wire::Name;
use nodens_zone::{PodRecords, ZoneConfig};

use crate::active::ActiveSettings;
use crate::plain::forward::RouteSpec;
use crate::routes::Route;
use crate::values::PrivateReverse;

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let texts: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    texts.join(", ")
}

impl ActiveSettings {
    pub fn summary(&self) -> Vec<String> {
        let config = &self.config;
        let server = &config.server;
        let mut lines = Vec::new();
        for warning in &config.warnings {
            lines.push(format!("warning: {warning}"));
        }
        for setting in &self.awaiting_restart {
            lines.push(format!("warning: the change to {setting} needs a restart"));
        }
        let domain = &server.zone.domain;
        lines.push(format!("serve {domain} on {}", list(&config.listen)));
        lines.extend(self.of_corefile());
        lines.extend(of_zone(&server.zone));
        lines.push(format!(
            "answer {} aliases and {} hosts",
            server.rewrites.count(),
            server.hosts.count()
        ));
        if server.fallthrough == [Name::ROOT] {
            lines.push("ask the cluster's DNS about all unknown cluster names".to_owned());
        } else if !server.fallthrough.is_empty() {
            let zones = list(&server.fallthrough);
            lines.push(format!(
                "ask the cluster's DNS about unknown names in {zones}"
            ));
        }
        let specs: HashMap<_, _> = (config.forward.routes.iter())
            .map(|spec| (&spec.zone, spec))
            .collect();
        lines.extend(
            self.loaded
                .routes
                .iter()
                .filter_map(|route| self.of_route(route, &specs)),
        );
        if self.loaded.settings.answers.private_reverse == PrivateReverse::Nxdomain {
            lines.push(
                "answer NXDOMAIN for unknown private addresses that have no route".to_owned(),
            );
        }
        lines.extend(
            config
                .query_log
                .iter()
                .map(|filter| format!("log {filter}")),
        );
        lines
    }

    fn of_corefile(&self) -> Vec<String> {
        let (Some(state), Some(corefile)) = (&self.config.corefile, &self.config.server.corefile)
        else {
            return Vec::new();
        };
        let mut lines = Vec::from_iter(state.problem().map(|it| format!("warning: {it}")));
        lines.extend((corefile.objection()).map(|it| format!("warning: {it}")));
        lines.extend(
            (state.digest).map(|_| format!("follow the Corefile {}", state.path.display())),
        );
        lines.extend(corefile.defaults.iter().map(|setting| {
            let (key, values, line) = (setting.key, list(&setting.values), &setting.line);
            format!("set {key} to {values}, since {line}")
        }));
        let unknown = corefile.rules.unknown();
        lines.extend(unknown.map(|line| {
            format!("ask the cluster's DNS about all names that the cluster lacks, since {line}")
        }));
        lines
    }

    /// `None` for a route that is never used, which has its warning.
    fn of_route(&self, route: &Route, specs: &HashMap<&Name, &RouteSpec>) -> Option<String> {
        let zone = &route.zone.to_name();
        let found = self.config.server.routes.find(zone);
        let rule = found.map_or(RouteRule::PLAIN, |(_, rule)| rule);
        let names = if rule.takes_unknown_names {
            format!("what the cluster lacks in {zone}")
        } else if self.config.server.zone.domain_of(zone).is_some() {
            return None;
        } else {
            zone.to_string()
        };
        match rule.action {
            RouteAction::Nxdomain => return Some(format!("answer NXDOMAIN for {names}")),
            RouteAction::Refuse => return Some(format!("refuse {names}")),
            RouteAction::Forward => {}
        }
        let spec = specs.get(zone)?;
        let mut upstreams: Vec<_> = spec.upstreams.iter().map(ToString::to_string).collect();
        upstreams.extend(route.policy.server_names().map(ToString::to_string));
        if upstreams.is_empty() {
            upstreams.push("the cluster's DNS".to_owned());
        }
        let cache = spec.cache;
        let forward = format!(
            "forward {names} to {}, and cache for up to {}s",
            list(upstreams),
            cache.max_ttl
        );
        let floor = cache.min_negative_ttl.min(cache.max_negative_ttl);
        let parts = [
            Some(forward),
            (floor > 0).then(|| format!("keep negative answers for at least {floor}s")),
            (spec.max_rate)
                .map(|rate| format!("send each upstream at most {rate} packets a second")),
            (!spec.edns).then(|| "without EDNS".to_owned()),
            (!rule.aaaa).then(|| "ask for no AAAA records".to_owned()),
            (rule.dns64).map(|prefix| format!("make AAAA records in {prefix}")),
        ];
        Some(parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
    }
}

fn of_zone(zone: &ZoneConfig) -> impl Iterator<Item = String> {
    let selection = &zone.selection;
    let node_zone = zone
        .node_zone
        .as_deref()
        .unwrap_or("as the cluster gives it");
    let other_pods = match zone.pod_records {
        PodRecords::On | PodRecords::Off => None,
        PodRecords::Verified => Some("ask the cluster's DNS about others"),
        PodRecords::EndpointsOnly => Some("deny others, since there is no cluster-dns to ask"),
    };
    let lines = [
        (!selection.namespaces.is_empty())
            .then(|| format!("serve only the namespaces {}", list(&selection.namespaces))),
        (!selection.namespace_labels.is_empty()).then(|| {
            format!(
                "serve only namespaces labelled {}",
                selection.namespace_labels
            )
        }),
        (!selection.service_labels.is_empty())
            .then(|| format!("serve only Services labelled {}", selection.service_labels)),
        (zone.deny_empty_services).then(|| "deny Services that have no ready endpoint".to_owned()),
        other_pods.map(|others| format!("give pod records for the pods in slices, and {others}")),
        (zone.external_domain.as_ref())
            .map(|domain| format!("serve external addresses in {domain}")),
        (zone.clusterset_domain.as_ref()).map(|domain| format!("serve ServiceImports in {domain}")),
        (zone.zonal).then(|| "serve <zone>.pin._zone and <zone>.prefer._zone".to_owned()),
        (zone.same_zone).then(|| format!("prefer endpoints in this node's zone, {node_zone}")),
    ];
    lines.into_iter().flatten()
}
