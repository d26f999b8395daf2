//! The translation while it is made. Each setting knows the directive that it came from, so one that
//! nodens would refuse can be left out, and that directive reported.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::caddyfile::Directive;
use super::files::Mount;
use super::translation::{Bypassed, Fault, Remark, Settings, Translation};
use super::zone::{Zone, Zones};

/// Of zones and static names.
const MAX_MENTIONS: usize = 20_000;
/// Of the settings, as JSON. They can far outgrow the Corefile, since each zone of a block gets a
/// route with all of the block's upstreams. This is twice what a ConfigMap can hold.
const MAX_SETTINGS_BYTES: usize = 2 << 20;
/// Each costs a search, with a load at every step.
const MAX_REFUSALS: usize = 16;
const MAX_REMARK_CHARS: usize = 300;

#[derive(Default)]
pub(super) struct Remarks {
    bypassed: BTreeSet<Bypassed>,
    notes: BTreeSet<Remark>,
}

impl Remarks {
    /// The settings do not do what the directive is there for.
    pub(super) fn lost(&mut self, directive: &Directive, why: impl AsRef<str>) {
        let (remark, minor) = (remark(directive, why.as_ref()), false);
        self.bypassed.insert(Bypassed { remark, minor });
    }

    /// They do, but not for every question.
    pub(super) fn minor(&mut self, directive: &Directive, why: impl AsRef<str>) {
        let (remark, minor) = (remark(directive, why.as_ref()), true);
        self.bypassed.insert(Bypassed { remark, minor });
    }

    pub(super) fn note(&mut self, directive: &Directive, why: impl AsRef<str>) {
        self.notes.insert(remark(directive, why.as_ref()));
    }
}

fn remark(directive: &Directive, why: &str) -> Remark {
    // It goes to a terminal, and into a comment of the settings.
    fn shown(text: impl Iterator<Item = char>) -> String {
        let safe = text.map(|character| {
            if matches!(character, ' '..='~') {
                character
            } else {
                '?'
            }
        });
        safe.take(MAX_REMARK_CHARS).collect()
    }
    let words = directive.words.iter();
    let spaced = words.flat_map(|word| std::iter::once(' ').chain(word.chars()));
    Remark {
        file: directive.file.as_ref().map(|file| shown(file.chars())),
        line: directive.line,
        directive: shown(spaced.skip(1)),
        why: shown(why.chars()),
    }
}

/// Settings that stand or fall together.
struct Entry<'a> {
    /// The mapping that they go in, such as `routes` and a zone.
    path: Vec<String>,
    settings: Settings,
    origin: &'a Directive,
}

pub(super) struct Draft<'a> {
    pub remarks: Remarks,
    /// An entry may rely on those before it.
    entries: Vec<Entry<'a>>,
    zones: BTreeSet<Zone>,
    mentions: usize,
    settings_bytes: usize,
    has_cluster_dns: bool,
}

impl<'a> Draft<'a> {
    pub(super) fn new(remarks: Remarks) -> Self {
        Self {
            remarks,
            entries: Vec::new(),
            zones: [Zone::ROOT]
                .into_iter()
                .chain(Zone::reverse_trees())
                .collect(),
            mentions: 0,
            settings_bytes: 0,
            has_cluster_dns: false,
        }
    }

    /// The zones that `words` name, or else `default`. Every zone that a directive applies to is read
    /// here, so that [`Self::boundaries`] has it.
    pub(super) fn zones(&mut self, words: &[&str], default: &Zones) -> Result<Zones, &'static str> {
        let mut zones = Zones::new();
        let parsed = words.iter().map(|word| Zone::parse_all(word));
        for some in parsed.chain(
            words
                .is_empty()
                .then(|| Some(default.iter().cloned().collect())),
        ) {
            let some = some.ok_or("one of its zones is neither a name nor a network")?;
            self.mention(some.len())?;
            zones.extend(some);
        }
        self.zones.extend(zones.iter().cloned());
        Ok(zones)
    }

    /// Counts names against the limit. Past it, [`Self::check_size`] refuses the Corefile.
    pub(super) fn mention(&mut self, count: usize) -> Result<(), &'static str> {
        self.mentions += count;
        (self.mentions <= MAX_MENTIONS)
            .then_some(())
            .ok_or("there are too many names")
    }

    pub(super) fn check_size(&self, line: usize) -> Result<(), Fault> {
        let limit = if self.mentions > MAX_MENTIONS {
            format!("{MAX_MENTIONS} zones and hosts")
        } else if self.settings_bytes > MAX_SETTINGS_BYTES {
            format!("{} MiB of settings", MAX_SETTINGS_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(Fault::new(
            line,
            format!("the Corefile is over the limit of {limit}"),
        ))
    }

    pub(super) fn add_boundary(&mut self, zone: &Zone) {
        self.zones.insert(zone.clone());
    }

    /// The zones at which anything can change, each after those above it.
    pub(super) fn boundaries(&self) -> Vec<Zone> {
        let mut zones: Vec<_> = self.zones.iter().cloned().collect();
        zones.sort_by_cached_key(|zone| zone.ancestors().count());
        zones
    }

    pub(super) fn set(&mut self, origin: &'a Directive, key: &str, value: impl Into<Value>) {
        self.set_in(origin, &[], [(key.to_owned(), value.into())]);
    }

    pub(super) fn set_in(
        &mut self,
        origin: &'a Directive,
        path: &[&str],
        settings: impl IntoIterator<Item = (String, Value)>,
    ) {
        let settings = Settings::from_iter(settings);
        if !settings.is_empty() && self.settings_bytes <= MAX_SETTINGS_BYTES {
            self.settings_bytes += json!([path, settings]).to_string().len();
            let path = path.iter().map(|&key| key.to_owned()).collect();
            self.entries.push(Entry {
                path,
                settings,
                origin,
            });
        }
    }

    /// Comes before a setting that asks the cluster's DNS.
    pub(super) fn need_cluster_dns(&mut self, origin: &'a Directive) {
        if !std::mem::replace(&mut self.has_cluster_dns, true) {
            self.set(origin, "cluster-dns-service", "kube-system/kube-dns");
            let why =
                "this asks the cluster's DNS; check cluster-dns-service, or leave it to the chart";
            self.remarks.note(origin, why);
        }
    }

    /// Leaves out each entry that keeps the settings from loading.
    pub(super) fn finish(
        mut self,
        mounts: Vec<Mount>,
        domain: Option<String>,
    ) -> Result<Translation, Fault> {
        self.check_size(self.entries.last().map_or(1, |entry| entry.origin.line))?;
        let mut refusals = 0;
        while let Some((index, cause)) = first_refused(&self.entries) {
            let origin = self.entries.remove(index).origin;
            let why = format!("nodens would refuse its translation: {cause}");
            refusals += 1;
            if refusals > MAX_REFUSALS {
                let why = remark(origin, &why).why;
                return Err(Fault::new(origin.line, format!("{why}; and many others")));
            }
            self.remarks.lost(origin, why);
        }
        let place = |entry: &Bypassed| {
            (
                entry.remark.file.clone(),
                entry.remark.line,
                entry.remark.directive.clone(),
            )
        };
        let mut bypassed = Vec::from_iter(self.remarks.bypassed);
        let lost: BTreeSet<_> = bypassed
            .iter()
            .filter(|entry| !entry.minor)
            .map(place)
            .collect();
        bypassed.retain(|entry| !entry.minor || !lost.contains(&place(entry)));
        Ok(Translation {
            settings: merged(&self.entries),
            bypassed,
            notes: self.remarks.notes.into_iter().collect(),
            mounts,
            domain,
        })
    }
}

fn merged(entries: &[Entry<'_>]) -> Settings {
    let mut all = json!({});
    for entry in entries {
        let mapping = entry
            .path
            .iter()
            .fold(&mut all, |outer, key| &mut outer[key]);
        for (key, value) in &entry.settings {
            mapping[key] = value.clone();
        }
    }
    match all {
        Value::Object(settings) => settings,
        _ => Settings::new(),
    }
}

/// An entry that does not load, though those before it do.
fn first_refused(entries: &[Entry<'_>]) -> Option<(usize, String)> {
    let refusal = |count: usize| match serde_saphyr::to_string(&merged(&entries[..count])) {
        Ok(text) => nodens_config::try_settings(&text).err(),
        Err(error) => Some(error.to_string()),
    };
    let (mut good, mut bad) = (0, entries.len());
    let mut cause = (bad > 0).then(|| refusal(bad))??;
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        match refusal(middle) {
            Some(earlier) => (bad, cause) = (middle, earlier),
            None => good = middle,
        }
    }
    Some((good, cause))
}
