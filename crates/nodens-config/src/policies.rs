//! The section `policies` of the settings file.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use nodens_resolve::{AllowList, ClusterNames, Policy};
use nodens_wire::Name;
use nodens_zone::Selector;

use crate::digest::Digest;
use crate::spelling::{nearest, spelling};
use crate::text::LineError;
use crate::values::NamespaceName;
use crate::yaml::YamlEntry;

/// Each is tried for each pod on the node, whenever a pod or a namespace changes.
const MAX_POLICIES: usize = 2000;

#[derive(Default)]
pub(crate) struct Policies {
    pub list: Vec<Arc<Policy>>,
    pub digest: Digest,
}

/// The entries of a mapping, each with its key as `keys` spells it.
fn fields<'a>(
    entry: &'a YamlEntry,
    keys: &[&'static str],
) -> Result<Vec<(&'static str, &'a YamlEntry)>, LineError> {
    let fault = || {
        entry.fault(format_args!(
            "this is a mapping with the keys {}",
            keys.join(", ")
        ))
    };
    let mut fields = Vec::new();
    for field in entry.value.entries().ok_or_else(fault)? {
        let Some(&key) = keys
            .iter()
            .find(|key| spelling(key) == spelling(&field.key))
        else {
            let nearest = nearest(&field.key, keys.iter().copied());
            return Err(field.fault(format_args!(
                "there is no such setting here; the nearest is {nearest}"
            )));
        };
        if fields.iter().any(|&(earlier, _)| earlier == key) {
            return Err(field.fault("this is set twice"));
        }
        fields.push((key, field));
    }
    Ok(fields)
}

fn one_text(entry: &YamlEntry) -> Result<&str, LineError> {
    match entry.texts()?[..] {
        [(_, text)] if !entry.value.is_list() => Ok(text),
        [] => Err(entry.fault("this is empty; a text that starts with ! or * needs quotes")),
        _ => Err(entry.fault("this takes one value, not a list")),
    }
}

impl Policies {
    pub(crate) fn read(entries: &[YamlEntry]) -> Result<Self, LineError> {
        if let Some(entry) = entries.get(MAX_POLICIES) {
            return Err(entry.fault("this is over the limit of 2,000 policies"));
        }
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|entry| &entry.key);
        let mut policies = Self::default();
        for entry in entries {
            let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
            if entry.key.is_empty() || entry.key.len() > 63 || !entry.key.chars().all(is_plain) {
                return Err(entry.fault(
                    "a policy's name has up to 63 letters, digits, dashes, dots and underscores",
                ));
            }
            let policy = policies.policy(entry)?;
            policies.list.push(Arc::new(policy));
        }
        Ok(policies)
    }

    fn policy(&mut self, entry: &YamlEntry) -> Result<Policy, LineError> {
        let mut policy = Policy {
            name: entry.key.clone(),
            ..Policy::default()
        };
        let selector = |field: &YamlEntry| {
            one_text(field)?
                .parse::<Selector>()
                .map_err(|cause| field.fault(cause))
        };
        let mut outside = BTreeSet::new();
        for (key, field) in fields(entry, &["select", "pods", "cluster", "outside", "mode"])? {
            match key {
                "select" => policy.namespaces = selector(field)?,
                "pods" => policy.pods = selector(field)?,
                "cluster" => policy.cluster = cluster(field)?,
                "outside" => policy.outside = Some(allow_list(field, &mut outside)?),
                _ => match &*one_text(field)?.to_ascii_lowercase() {
                    "audit" => policy.is_audit = true,
                    "enforce" => {}
                    _ => return Err(field.fault("this is enforce or audit")),
                },
            }
        }
        if policy.namespaces.is_empty() {
            return Err(entry
                .fault("this needs select; kubernetes.io/metadata.name selects every namespace"));
        }
        if policy.cluster == ClusterNames::All && policy.outside.is_none() {
            return Err(entry.fault("this restricts nothing; give it cluster or outside"));
        }
        let Policy {
            name,
            namespaces,
            pods,
            cluster,
            is_audit,
            ..
        } = &policy;
        let outside = policy.outside.as_ref().map(|_| outside);
        (self.digest).add(format!(
            "policy {name} {namespaces} {pods} {cluster:?} {outside:?} {is_audit}"
        ));
        Ok(policy)
    }
}

fn cluster(entry: &YamlEntry) -> Result<ClusterNames, LineError> {
    if entry.value.entries().is_none() {
        let is_none = one_text(entry).is_ok_and(|text| text.eq_ignore_ascii_case("none"));
        let fault = || {
            entry.fault("this is none, or a mapping with same-label or namespaces; {} gives a pod its own namespace alone")
        };
        return is_none.then_some(ClusterNames::None).ok_or_else(fault);
    }
    let (mut same_label, mut namespaces) = (None, BTreeSet::new());
    for (key, field) in fields(entry, &["same-label", "namespaces"])? {
        if key == "same-label" {
            let text = one_text(field)?;
            if text.parse::<Selector>().is_err() || text.contains(['=', '!', ',', '(']) {
                return Err(field.fault("this is the key of a label, such as tenant"));
            }
            same_label = Some(text.to_owned());
            continue;
        }
        for (line, text) in field.texts()? {
            for text in text.split(',') {
                let name: NamespaceName = text
                    .trim()
                    .parse()
                    .map_err(|cause| LineError(line, format!("namespaces: {cause}")))?;
                namespaces.insert(name.0.into_bytes());
            }
        }
    }
    Ok(ClusterNames::Some {
        same_label,
        namespaces,
    })
}

/// `spelled` gets each entry in one spelling.
fn allow_list(entry: &YamlEntry, spelled: &mut BTreeSet<String>) -> Result<AllowList, LineError> {
    if entry.value.entries().is_some() {
        return Err(entry.fault(
            "this is a list of names; write [] to allow none, or leave it out to allow all",
        ));
    }
    let mut list = AllowList::default();
    for (line, text) in entry.texts()? {
        let fault = |cause: &dyn std::fmt::Display| LineError(line, format!("outside: {cause}"));
        spelled.insert(text.trim_end_matches('.').to_ascii_lowercase());
        if let Ok(network) = text.parse().or(text.parse::<IpAddr>().map(IpNet::from)) {
            for zone in Name::reverse_zones(network) {
                list.add_exact(&zone);
                list.add_beneath(&zone);
            }
            continue;
        }
        let parent = text.strip_prefix("*.");
        let rest = parent.unwrap_or(text);
        if rest.contains(['*', '/', ':', ',', ' ']) || rest.trim_matches('.').is_empty() {
            return Err(fault(&format_args!(
                "{text:?} is not a name, a name after `*.`, or a network"
            )));
        }
        let name: Name = rest.parse().map_err(|cause| fault(&cause))?;
        match parent {
            Some(_) => list.add_beneath(&name),
            None => list.add_exact(&name),
        }
    }
    Ok(list)
}
