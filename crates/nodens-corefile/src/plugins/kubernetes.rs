//! `kubernetes`, and `k8s_external`, which answers from its objects.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Directive, Draft, NO_SUCH_OPTION, Read, Scope, Zone, Zones};

/// `fallthrough` is part of the [`Scope`], and nodens has pod names anyway. The rest are about
/// CoreDNS's own connection to the API, or are left over from old releases.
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

pub(crate) struct Kubernetes<'a> {
    pub directive: &'a Directive,
    pub scope: Scope,
    /// Its zones, less the reverse ones and those of `multicluster`. There is at least one.
    pub domains: Zones,
    pub multicluster: Zones,
    /// Each with the option that it comes from.
    pub settings: BTreeMap<&'static str, (Value, &'a Directive)>,
    /// The option that names an API server, in place of the pod's own.
    pub api: Option<&'a Directive>,
}

impl<'a> Kubernetes<'a> {
    pub(super) fn read(
        directive: &'a Directive,
        zones: &Zones,
        draft: &mut Draft<'a>,
    ) -> Read<Self> {
        let mut plugin = Self {
            directive,
            scope: Scope::read(directive, &directive.arguments(), zones, draft)?,
            domains: Zones::new(),
            multicluster: Zones::new(),
            settings: BTreeMap::from([("pod-records", (false.into(), directive))]),
            api: None,
        };
        for option in &directive.block {
            if let Err(why) = plugin.read_option(option, draft) {
                draft.remarks.lost(option, why);
            }
        }
        let is_domain = |zone: &&Zone| !zone.is_reverse() && !plugin.multicluster.contains(*zone);
        plugin.domains = plugin
            .scope
            .zones
            .iter()
            .filter(is_domain)
            .cloned()
            .collect();
        if plugin.domains.is_empty() || plugin.domains.contains(&Zone::ROOT) {
            return Err("nodens needs a cluster domain, which cannot be the root");
        }
        Ok(plugin)
    }

    fn read_option(&mut self, option: &'a Directive, draft: &mut Draft<'a>) -> Read<()> {
        let selector = || Value::from(option.arguments().join(" "));
        let lower_case = option.lower_case();
        let (key, value) = match lower_case.words()[..] {
            ["pods", "disabled"] => ("pod-records", false.into()),
            ["pods", "verified"] => ("pod-records", "verified".into()),
            ["pods", "insecure"] => {
                self.settings.remove("pod-records");
                return Ok(());
            }
            ["ttl", seconds] => ("ttl", format!("{seconds}s").into()),
            // Unlike the others, it adds to an earlier line.
            ["namespaces", ref names @ ..] if !names.is_empty() => {
                let entry = self.settings.entry("namespaces");
                let (all, _) = entry.or_insert((Value::Array(Vec::new()), option));
                if let Value::Array(all) = all {
                    all.extend(names.iter().map(|&name| name.into()));
                }
                return Ok(());
            }
            ["namespace_labels", _, ..] => ("namespace-labels", selector()),
            ["labels", _, ..] => ("service-labels", selector()),
            ["ignore", "empty_service"] => ("empty-services", "nxdomain".into()),
            ["zonal"] => ("zonal", true.into()),
            ["multicluster", ref zones @ ..] => {
                self.multicluster = draft.zones(zones, &Zones::new())?;
                return Ok(());
            }
            ["endpoint" | "kubeconfig", ..] => {
                self.api = Some(option);
                return Ok(());
            }
            ["noendpoints"] => return Err("nodens answers for endpoints and headless Services"),
            [name, ..] if NEED_NO_SETTING.contains(&name) => return Ok(()),
            _ => return Err(NO_SUCH_OPTION),
        };
        self.settings.insert(key, (value, option));
        Ok(())
    }

    /// Whether both have the same names, with the same answers.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|plugin| {
            let settings = plugin.settings.iter().filter(|(key, _)| **key != "ttl");
            let settings: Vec<_> = settings.map(|(&key, (value, _))| (key, value)).collect();
            (settings, plugin.api.map(|option| &option.words))
        });
        ours == theirs
    }
}

pub(crate) struct External<'a> {
    pub directive: &'a Directive,
    pub scope: Scope,
}

impl<'a> External<'a> {
    pub(super) fn read(
        directive: &'a Directive,
        zones: &Zones,
        draft: &mut Draft<'a>,
    ) -> Read<Self> {
        let scope = Scope::read(directive, &directive.arguments(), zones, draft)?;
        if scope.zones.contains(&Zone::ROOT) {
            return Err("the external domain cannot be the root");
        }
        for option in &directive.block {
            match option.name().as_str() {
                "fallthrough" | "ttl" => {}
                "apex" => draft
                    .remarks
                    .minor(option, "the zone's SOA and NS keep nodens's names"),
                _ => draft.remarks.lost(option, NO_SUCH_OPTION),
            }
        }
        Ok(Self { directive, scope })
    }
}
