//! The values that make the agents follow CoreDNS's Corefile, and keep what a node cache does today.

use nodens_config::ServerAddress;
use nodens_corefile::{Corefile, Settings, Source};
use nodens_wire::Name;
use serde_json::{Map, Value, json};

use super::node_cache::NodeCache;
use super::report::{Level, Report};
use super::survey::{DnsCorefile, Survey, cluster_ips};
use crate::compare::translation;
use crate::corefile::{Folder, Mount};
use crate::objects::{items, some_of, text};

const TOPIC: &str = "Corefile";

fn domain(text: &str) -> Name {
    let default = || "cluster.local".parse().expect("it is a name");
    text.parse().unwrap_or_else(|_| default())
}

/// CoreDNS's, as an agent with the cluster domain `of` would read it.
pub(super) fn of_coredns(survey: &Survey, of: &str) -> Option<Result<Corefile, String>> {
    let source = survey.corefile.as_ref().ok()?.as_ref()?.source.as_ref();
    let source = source.map_err(ToString::to_string);
    Some(source.and_then(|source| translation::rules(source, &domain(of))))
}

/// Returns whether the agents will need every EndpointSlice.
pub(super) fn advise(survey: &Survey, report: &mut Report) -> bool {
    let cluster_domain = text(&report.values["clusterDomain"]).to_owned();
    let mut settings = Settings::new();
    if let Some(cache) = &survey.node_cache {
        settings = in_place_of(cache, survey, &cluster_domain, report);
    }
    let mut through_coredns = |why: &str, report: &mut Report| {
        // A node cache asks its own upstreams today, and so will the agents.
        if survey.node_cache.is_none() {
            settings.insert("upstream".to_owned(), "cluster-dns".into());
            let text = format!("{why}, so the agents will pass outside names to the cluster's DNS");
            report.say(Level::Change, TOPIC, text);
        }
    };
    let corefile = of_coredns(survey, &cluster_domain);
    match (report.checked(TOPIC, &survey.corefile), &corefile) {
        (Some(Some(found)), Some(corefile)) => {
            mount(found, report);
            say_rules(corefile, survey, report);
            let mut pods = survey.dns_pods.iter().flatten();
            if pods.any(|pod| has_own_resolvers(&pod["spec"])) {
                through_coredns(
                    "the DNS pods have name servers or hosts of their own",
                    report,
                );
            }
        }
        (Some(_), _) => {
            report.values["corefile"] = json!({"follow": false});
            report.say(
                Level::Found,
                TOPIC,
                "the DNS pods have none from a ConfigMap",
            );
            through_coredns("the rules of the cluster's DNS are not known", report);
            settings.insert("fallthrough".to_owned(), true.into());
        }
        (None, _) => {
            through_coredns("the rules of the cluster's DNS are not known", report);
            settings.insert("fallthrough".to_owned(), true.into());
        }
    }
    for (key, value) in settings {
        report.values["settings"][key] = value;
    }
    let corefile = corefile.iter().flatten();
    let mut defaults = corefile.flat_map(Corefile::cluster_defaults);
    defaults.any(|setting| setting.key == "empty-services")
}

/// Whether /etc/resolv.conf or /etc/hosts has more in this pod than in an agent's.
fn has_own_resolvers(pod: &Value) -> bool {
    let mut mounts = items(&pod["containers"]).flat_map(|it| items(&it["volumeMounts"]));
    let is_replaced =
        |it: &Value| matches!(text(&it["mountPath"]), "/etc/resolv.conf" | "/etc/hosts");
    pod["dnsPolicy"] == "None"
        || items(&pod["dnsConfig"]["nameservers"]).len() > 0
        || items(&pod["hostAliases"]).len() > 0
        || mounts.any(is_replaced)
}

fn mount(corefile: &DnsCorefile, report: &mut Report) {
    report.values["corefile"] = json!({"file": corefile.file, "configMaps": corefile.mounts});
    let names: Vec<_> = corefile.mounts.iter().map(|mount| &mount.name).collect();
    let text = format!(
        "the agents will mount the ConfigMaps {}, and follow their changes",
        some_of(&names)
    );
    report.say(Level::Found, TOPIC, text);
}

fn say_rules(corefile: &Result<Corefile, String>, survey: &Survey, report: &mut Report) {
    let corefile = match corefile {
        Ok(corefile) => corefile,
        Err(fault) => {
            let text = format!(
                "the agents could not read it, and so would not apply an acl in it: {fault}"
            );
            return report.say(Level::Harm, TOPIC, text);
        }
    };
    if let Some(line) = corefile.rule_for_each_client(survey.dns_addresses().len() > 1) {
        let text = format!(
            "{line}, whose answers may depend on the client. The agents would leave every query to CoreDNS, and stay unready. \
             Remove that rule, or set corefile.follow to false, which bypasses the whole Corefile"
        );
        report.say(Level::Harm, TOPIC, text);
    }
    for line in corefile.unknown() {
        let text = format!(
            "{line}, which the agents cannot read or do not know. They will ask CoreDNS about every name that the cluster lacks, \
             but would bypass a rule there for a client, or for a cluster name that exists"
        );
        report.say(Level::Warning, TOPIC, text);
    }
    let sends_all = (survey.dns_pods.iter().flatten()).any(|pod| has_own_resolvers(&pod["spec"]));
    for (line, _) in corefile.acls_before_coredns(sends_all) {
        let text = format!(
            "{line}. The agents will apply it, but it must allow the nodes' own addresses, or they stay unready"
        );
        report.say(Level::Warning, TOPIC, text);
    }
}

/// The node cache's own rules are translated, since its Corefile goes with it.
fn in_place_of(
    cache: &NodeCache,
    survey: &Survey,
    cluster_domain: &str,
    report: &mut Report,
) -> Settings {
    let name = &cache.name;
    let translated = cache.config.clone().and_then(|data| {
        let mut folder = Folder::default();
        folder.add(&Mount::usual(name)[0], &data);
        let source: Result<Source, _> =
            (folder.source("Corefile")).ok_or(format!("{name} mounts no Corefile"))?;
        translation::translate(
            &source.map_err(|fault| fault.to_string())?,
            &domain(cluster_domain),
        )
    });
    let mut settings = Settings::new();
    if let Some(translation) = report.checked(TOPIC, &translated) {
        let bypassed = translation.bypassed.iter();
        let mut bypassed: Vec<_> = bypassed.map(|it| &it.remark.directive).collect();
        bypassed.dedup();
        if !bypassed.is_empty() {
            let list = some_of(&bypassed);
            let text = format!(
                "nodens has no equivalent of {list}, which {name} has. Move that to CoreDNS"
            );
            report.say(Level::Harm, TOPIC, text);
        }
        settings.clone_from(&translation.settings);
    } else {
        settings.insert("upstream".to_owned(), "cluster-dns".into());
    }
    // The chart has a value of its own for it.
    settings.remove("cluster-dns-service");

    // It may be about to take such an address, and Services come and go.
    let selector = survey.dns.as_ref().map(|dns| &dns["spec"]["selector"]);
    let to_dns_pods =
        (survey.services.iter()).filter(|service| Ok(&service["spec"]["selector"]) == selector);
    let addresses: Vec<_> = to_dns_pods.flat_map(cluster_ips).collect();
    let rename = |route: &mut Settings| {
        let first = route.get("upstream").map(|upstreams| text(&upstreams[0]));
        let first = first.and_then(|first| first.parse::<ServerAddress>().ok());
        if first.is_some_and(|first| addresses.contains(&first.0.ip())) {
            route.insert("upstream".to_owned(), json!(["cluster-dns"]));
        }
    };
    rename(&mut settings);
    let routes = settings.get_mut("routes").and_then(Value::as_object_mut);
    let routes = routes.into_iter().flat_map(Map::values_mut);
    routes.filter_map(Value::as_object_mut).for_each(rename);

    // As that program has them.
    settings.entry("max-ttl").or_insert("30s".into());
    settings.insert("pod-names".to_owned(), "alias".into());
    report.values["kubeDnsConfigMap"] = cache.kube_dns_config_map().into();
    let text = format!(
        "the routes and the cap on TTLs of {name} are copied into the values. CoreDNS's own rules will apply to all other names"
    );
    report.say(Level::Change, TOPIC, text);
    settings
}
