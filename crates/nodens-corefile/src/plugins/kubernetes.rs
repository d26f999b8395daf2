//! `kubernetes`.

use nodens_wire::Name;

use super::{Directive, Line, Setting, Zones, fallthrough};
use crate::zones::is_reverse;

/// nodens has pod names anyway. The rest are about CoreDNS's own connection to the API, or are left
/// over from old releases.
const NEED_NO_SETTING: [&str; 9] = [
    "fallthrough",
    "endpoint_pod_names",
    "apiserver_burst",
    "apiserver_max_inflight",
    "apiserver_qps",
    "resyncperiod",
    "startup_timeout",
    "tls",
    "upstream",
];

#[derive(Debug)]
pub(crate) struct Kubernetes {
    pub line: Line,
    pub zones: Zones,
    pub fallthrough: Zones,
    /// Its zones that have ServiceImports in place of Services.
    pub multicluster: Zones,
    /// The domain that its PTR records point into.
    pub first_domain: Option<Name>,
    /// A later setting replaces an earlier one.
    pub settings: Vec<Setting>,
    /// The option that names an API server, in place of the pod's own.
    api: Vec<String>,
    /// Whether the agent has the same names as this plugin. The Corefile as a whole decides that.
    pub is_like_agent: bool,
}

impl Kubernetes {
    pub(super) fn read(directive: &Directive, default: &Zones) -> Option<Self> {
        let zones = Zones::parse(&directive.arguments(), default)?;
        let mut plugin = Self {
            line: directive.line.clone(),
            first_domain: zones.iter().find(|zone| !is_reverse(zone)),
            zones: zones.clone(),
            fallthrough: fallthrough(directive)?,
            multicluster: Zones::default(),
            settings: vec![Setting::new("pod-records", "off", directive)],
            api: Vec::new(),
            is_like_agent: false,
        };
        for option in &directive.block {
            plugin.read_option(option)?;
        }
        Some(plugin)
    }

    fn read_option(&mut self, option: &Directive) -> Option<()> {
        let settings = &mut self.settings;
        let selector = || option.arguments().join(" ");
        let (key, value) = match (option.name().as_str(), option.keywords().as_str()) {
            ("pods", "disabled") => ("pod-records", "off".to_owned()),
            ("pods", "verified") => ("pod-records", "verified".to_owned()),
            ("pods", "insecure") => {
                settings.retain(|setting| setting.key != "pod-records");
                return Some(());
            }
            ("ttl", seconds) => ("ttl", format!("{seconds}s")),
            // Unlike the others, it adds to an earlier line.
            ("namespaces", names) => {
                let names = names.split_whitespace().map(str::to_owned);
                match settings.iter_mut().find(|it| it.key == "namespaces") {
                    Some(earlier) => earlier.values.extend(names),
                    None => settings.push(Setting {
                        values: names.collect(),
                        ..Setting::new("namespaces", "", option)
                    }),
                }
                return Some(());
            }
            ("namespace_labels", _) => ("namespace-labels", selector()),
            ("labels", _) => ("service-labels", selector()),
            ("ignore", "empty_service") => ("empty-services", "nxdomain".to_owned()),
            ("zonal", "") => ("zonal", "on".to_owned()),
            ("multicluster", _) => {
                self.multicluster = Zones::parse(&option.arguments(), &Zones::default())?;
                return Some(());
            }
            ("endpoint" | "kubeconfig", _) => {
                self.api.clone_from(&option.words);
                return Some(());
            }
            (name, _) => return NEED_NO_SETTING.contains(&name).then_some(()),
        };
        settings.retain(|setting| setting.key != key);
        settings.push(Setting::new(key, value, option));
        Some(())
    }

    /// Two plugins with the same result have the same names, with the same records.
    pub(crate) fn options(&self) -> Vec<(&'static str, Vec<String>)> {
        let settings = self.settings.iter().filter(|it| it.key != "ttl");
        let mut options: Vec<_> = settings.map(|it| (it.key, it.values.clone())).collect();
        options.sort();
        options.push(("api", self.api.clone()));
        options
    }
}
