//! The settings that keep what the Corefiles of CoreDNS and of a node cache do today.

use nodens_config::ServerAddress;
use serde_json::{Map, Value, json};

use super::node_cache::NodeCache;
use super::report::{Level, Report};
use super::survey::{Survey, cluster_ips};
use crate::corefile::{self, Translation};
use crate::objects::{some_of, text};

const TOPIC: &str = "Corefile";
/// They name files of the other server's pod.
const FILES: [&str; 2] = ["hosts-file", "tls-ca"];
/// They have chart values of their own, or change no answer.
const LEFT_OUT: [&str; 3] = ["cluster-domain", "query-log", "search-shortcut"];

type Settings = Map<String, Value>;

/// `None` if there is none, as with kube-dns.
pub(super) fn of_coredns(survey: &Survey) -> Result<Option<Translation>, String> {
    let mut config = survey.dns_config.as_ref()?;
    if !config["Corefile"].is_string() {
        config = survey.config_maps["coredns"].as_ref()?;
    }
    let Some(corefile) = config["Corefile"].as_str() else {
        return Ok(None);
    };
    let custom = match &survey.config_maps["coredns-custom"] {
        Err(cause) if corefile.contains("import") => return Err(cause.clone()),
        custom => custom.clone().unwrap_or_default(),
    };
    translate(&with_imports(corefile, &custom)).map(Some)
}

fn translate(corefile: &str) -> Result<Translation, String> {
    corefile::translate(corefile).map_err(|(line, cause)| format!("line {line}: {cause}"))
}

/// AKS and k3s import the keys of `coredns-custom` by their endings.
fn with_imports(corefile: &str, custom: &Value) -> String {
    let expand = |line: &str| {
        let pattern = line.trim().strip_prefix("import ")?;
        let (_, ending) = pattern.trim().split_once("custom/*")?;
        let entries = custom.as_object().into_iter().flatten();
        let imported = entries.filter(|(key, _)| key.ends_with(ending));
        let parts: Vec<_> = imported.map(|(_, part)| text(part)).collect();
        Some(parts.join("\n"))
    };
    let lines = corefile.lines();
    let lines = lines.map(|line| expand(line).unwrap_or_else(|| line.to_owned()));
    lines.collect::<Vec<_>>().join("\n")
}

/// What nodens cannot do as the Corefile does.
fn untranslated(translation: &Translation) -> Vec<String> {
    let whole = Value::Object(translation.settings.clone()).to_string();
    let files = FILES
        .iter()
        .filter(|key| whole.contains(&format!("\"{key}\":")));
    let directives = translation.bypassed.iter().map(|one| one.directive.clone());
    let files = files.map(|key| format!("a {key} in its pod"));
    directives.chain(files).collect()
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
                "there is none; nodens reads the stub domains of the kube-dns ConfigMap itself";
            report.say(Level::Found, TOPIC, text);
            Settings::new()
        }
        (None, None) => {
            let text =
                "outside names and denials go to the cluster's DNS, in case it has rules for them";
            report.say(Level::Change, TOPIC, text);
            through_coredns(Settings::new())
        }
    };
    settings.retain(|key, _| !LEFT_OUT.contains(&&**key) && !FILES.contains(&&**key));
    settings
}

fn through_coredns(mut settings: Settings) -> Settings {
    for key in ["routes", "order", "protocol", "tls-server-name"] {
        settings.remove(key);
    }
    settings.insert("upstream".to_owned(), "cluster-dns".into());
    settings.insert("fallthrough".to_owned(), true.into());
    settings
}

fn in_front_of(coredns: &Translation, report: &mut Report) -> Settings {
    let untranslated = untranslated(coredns);
    if !untranslated.is_empty() {
        let text = format!(
            "nodens has no equivalent of {}. So outside names and denials still go to CoreDNS; \
             a rule for a cluster name that exists is bypassed, which `nodens compare` would show",
            some_of(&untranslated)
        );
        report.say(Level::Warning, TOPIC, text);
        return through_coredns(coredns.settings.clone());
    }
    match &coredns.rules()[..] {
        [] => report.say(Level::Found, TOPIC, "CoreDNS has no rules of its own"),
        rules => {
            let text = format!(
                "CoreDNS's {} are copied into the values. Keep both in step: CoreDNS answers while an agent is away",
                rules.join(", ")
            );
            report.say(Level::Change, TOPIC, text);
        }
    }
    coredns.settings.clone()
}

/// The node cache's own routes stay. It sent every cluster name to CoreDNS, and nodens does not.
fn in_place_of(
    cache: &NodeCache,
    survey: &Survey,
    coredns: Option<&Option<Translation>>,
    report: &mut Report,
) -> Settings {
    let name = &cache.name;
    let corefile = cache.config.clone().and_then(|_| {
        translate(
            cache
                .corefile()
                .ok_or(format!("{name} mounts no Corefile"))?,
        )
    });
    let mut settings = match report.checked(TOPIC, &corefile) {
        Some(translation) => {
            let untranslated = untranslated(translation);
            if !untranslated.is_empty() {
                let list = some_of(&untranslated);
                let text = format!(
                    "nodens has no equivalent of {list}, which {name} has; move that to CoreDNS, and forward its zone there"
                );
                report.say(Level::Harm, TOPIC, text);
            }
            translation.settings.clone()
        }
        None => through_coredns(Settings::new()),
    };
    // It may be about to take such an address, and Services come and go.
    let selector = survey.dns.as_ref().map(|dns| &dns["spec"]["selector"]);
    let to_dns_pods =
        (survey.services.iter()).filter(|one| Ok(&one["spec"]["selector"]) == selector);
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
    let is_plain = |coredns: &Translation| {
        let has = |key| coredns.settings.contains_key(key);
        untranslated(coredns).is_empty() && !has("aliases") && !has("hosts")
    };
    if coredns.is_none_or(|coredns| coredns.as_ref().is_some_and(|one| !is_plain(one))) {
        settings.insert("fallthrough".to_owned(), true.into());
        let text = "CoreDNS may have rules for cluster names, so denials still go to it; \
                    a rule for a cluster name that exists is bypassed, which `nodens compare` would show";
        report.say(Level::Warning, TOPIC, text);
    }
    let text = format!("the routes and the cap on TTLs of {name} are copied into the values");
    report.say(Level::Change, TOPIC, text);
    settings
}
