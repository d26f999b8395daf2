//! The settings that keep what the Corefiles of CoreDNS and of a node cache do today.

use std::collections::BTreeSet;

use nodens_config::ServerAddress;
use nodens_wire::Name;
use serde_json::{Map, Value, json};

use super::node_cache::NodeCache;
use super::report::{Level, Report};
use super::survey::{Survey, cluster_ips};
use crate::objects::{some_of, text};
use nodens_corefile::{CLUSTER_OPTIONS, CUSTOM, ConfigMaps, Files, Mount, Settings, Translation};

const TOPIC: &str = "Corefile";
/// The chart has values of its own for the first two. The last needs a right to list all Pods.
const LEFT_OUT: [&str; 3] = ["cluster-domain", "cluster-dns-service", "search-shortcut"];
/// They decide about names that would else go on to CoreDNS.
const FOR_OUTSIDE_NAMES: [&str; 8] = [
    "routes",
    "order",
    "protocol",
    "tls-server-name",
    "aaaa",
    "dns64",
    "external-domain",
    "multicluster",
];

/// `None` if there is none, as with kube-dns. `domain` is the kubelet's.
pub(super) fn of_coredns(survey: &Survey, domain: &str) -> Result<Option<Translation>, String> {
    let usual = &survey.config_maps["coredns"];
    let mut config = survey.dns_config.as_ref()?;
    if !config["Corefile"].is_string() {
        config = usual.as_ref()?;
    }
    let Some(corefile) = config["Corefile"].as_str() else {
        return Ok(None);
    };
    // The agents run beside the DNS Service, and can mount only what is in its namespace.
    let is_beside =
        (survey.dns.as_ref()).is_ok_and(|dns| dns["metadata"]["namespace"] == "kube-system");
    let is_mountable = is_beside && usual.as_ref() == Ok(config);
    let files = Files::ConfigMaps(ConfigMaps {
        main: config.clone(),
        custom: survey.config_maps[CUSTOM].clone(),
        mountable: is_mountable.then(|| "coredns".to_owned()),
    });
    translate(corefile, &files, domain).map(Some)
}

/// `domain` is empty where it is not known.
fn translate(corefile: &str, files: &Files, domain: &str) -> Result<Translation, String> {
    let domain = domain.parse::<Name>().or_else(|_| "cluster.local".parse());
    let domain = domain.map_err(|error| error.to_string())?;
    nodens_corefile::translate(corefile, files, &domain).map_err(|fault| fault.to_string())
}

/// What nodens cannot do as the Corefile does.
fn untranslated(translation: &Translation) -> Vec<&str> {
    let mut directives: Vec<_> = translation
        .reported(false)
        .map(|remark| &*remark.directive)
        .collect();
    directives.dedup();
    directives
}

/// These are no reason to give up answering on the node.
fn say_differences(translation: &Translation, report: &mut Report) {
    for remark in translation.reported(true) {
        let text = format!(
            "`{}` is kept only in part: {}",
            remark.directive, remark.why
        );
        report.say(Level::Warning, TOPIC, text);
    }
}

pub(super) fn settings(
    survey: &Survey,
    coredns: &Result<Option<Translation>, String>,
    report: &mut Report,
) -> Settings {
    let coredns = report.checked(TOPIC, coredns);
    let mut settings = match (&survey.node_cache, coredns) {
        (Some(cache), _) => in_place_of(cache, survey, coredns, report),
        (None, Some(Some(coredns))) => in_front_of(coredns, report),
        (None, Some(None)) => {
            let text =
                "there is none. nodens reads the stub domains of the kube-dns ConfigMap itself";
            report.say(Level::Found, TOPIC, text);
            Settings::new()
        }
        (None, None) => {
            let text = "the agents will pass every name that they do not know to the cluster's DNS, in case it has rules for some";
            report.say(Level::Change, TOPIC, text);
            through_coredns(Settings::new())
        }
    };
    if settings.contains_key("search-shortcut") {
        let text = "autopath is left out. To get the same effect, set watchPods and settings.search-shortcut";
        report.say(Level::Change, TOPIC, text);
    }
    settings.retain(|key, _| !LEFT_OUT.contains(&&**key));
    settings
}

fn through_coredns(mut settings: Settings) -> Settings {
    settings.retain(|key, _| !FOR_OUTSIDE_NAMES.contains(&&**key));
    settings.insert("upstream".to_owned(), "cluster-dns".into());
    settings.insert("fallthrough".to_owned(), true.into());
    settings
}

fn in_front_of(coredns: &Translation, report: &mut Report) -> Settings {
    let untranslated = untranslated(coredns);
    if !untranslated.is_empty() {
        let text = format!(
            "nodens has no equivalent of {}. So the agents will pass every name that they do not know to CoreDNS. \
             They still bypass a rule for a cluster name that exists. Run `nodens compare` to find any",
            some_of(&untranslated)
        );
        report.say(Level::Warning, TOPIC, text);
        return through_coredns(coredns.settings.clone());
    }
    match &coredns.rules()[..] {
        [] => report.say(Level::Found, TOPIC, "CoreDNS has no rules of its own"),
        rules => {
            let text = format!(
                "CoreDNS's {} are copied into the values. Make later changes in both places, because CoreDNS answers while an agent is down",
                rules.join(", ")
            );
            report.say(Level::Change, TOPIC, text);
        }
    }
    say_differences(coredns, report);
    let mut settings = coredns.settings.clone();
    if !coredns.mounts.is_empty() {
        settings.insert("hosts-file".to_owned(), mount(&coredns.mounts, report));
    }
    settings
}

/// Gives the agents each ConfigMap that holds a hosts file, and returns the files' paths. A copy
/// would go stale: k3s rewrites `NodeHosts` whenever a node joins.
fn mount(mounts: &[Mount], report: &mut Report) -> Value {
    let maps: BTreeSet<_> = mounts.iter().map(|mount| &mount.config_map).collect();
    let volume = |map| json!({"name": map, "configMap": {"name": map}});
    let place = |map| json!({"name": map, "mountPath": format!("/etc/{map}"), "readOnly": true});
    report.values["extraVolumes"] = maps.iter().map(volume).collect();
    report.values["extraVolumeMounts"] = maps.iter().map(place).collect();
    let path = |Mount { config_map, key }: &Mount| format!("/etc/{config_map}/{key}");
    let paths: Vec<_> = mounts.iter().map(path).collect();
    let text = format!(
        "the agents mount {}, and follow its changes",
        some_of(&paths)
    );
    report.say(Level::Change, TOPIC, text);
    paths.into()
}

/// The node cache's own routes stay. It sent every cluster name to CoreDNS, and nodens does not.
fn in_place_of(
    cache: &NodeCache,
    survey: &Survey,
    coredns: Option<&Option<Translation>>,
    report: &mut Report,
) -> Settings {
    let name = &cache.name;
    let corefile = cache.config.clone().and_then(|main| {
        let files = Files::ConfigMaps(ConfigMaps {
            main,
            custom: Ok(Value::Null),
            mountable: None,
        });
        let corefile = cache
            .corefile()
            .ok_or(format!("{name} mounts no Corefile"))?;
        translate(corefile, &files, text(&report.values["clusterDomain"]))
    });
    let mut settings = match report.checked(TOPIC, &corefile) {
        Some(translation) => {
            let untranslated = untranslated(translation);
            if !untranslated.is_empty() {
                let list = some_of(&untranslated);
                let text = format!(
                    "nodens has no equivalent of {list}, which {name} has. Move that to CoreDNS, and forward its zone there"
                );
                report.say(Level::Harm, TOPIC, text);
            }
            say_differences(translation, report);
            translation.settings.clone()
        }
        None => through_coredns(Settings::new()),
    };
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
    if let Some(Some(coredns)) = coredns {
        let options = coredns.settings.clone().into_iter();
        settings.extend(options.filter(|(key, _)| CLUSTER_OPTIONS.contains(&&**key)));
    }
    let beneath_cluster = format!(".{}", text(&report.values["clusterDomain"]));
    let is_plain = |coredns: &Translation| {
        let has = |key| coredns.settings.contains_key(key);
        let routes = coredns.settings.get("routes").and_then(Value::as_object);
        let mut zones = routes.into_iter().flat_map(Map::keys);
        untranslated(coredns).is_empty()
            && !has("aliases")
            && !has("hosts")
            && !zones.any(|zone| zone.ends_with(&beneath_cluster))
    };
    if coredns.is_none_or(|coredns| coredns.as_ref().is_some_and(|coredns| !is_plain(coredns))) {
        settings.insert("fallthrough".to_owned(), true.into());
        let text = "CoreDNS may have rules for cluster names, so the agents will pass it those that they do not know. \
                    They still bypass a rule for a cluster name that exists. Run `nodens compare` to find any";
        report.say(Level::Warning, TOPIC, text);
    }
    let text = format!("the routes and the cap on TTLs of {name} are copied into the values");
    report.say(Level::Change, TOPIC, text);
    settings
}
