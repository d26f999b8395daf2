//! The settings file: its keys, and its sections of routes, hosts, aliases and policies.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::path::Path;
use std::rc::Rc;

use nodens_resolve::Rewrites;
use nodens_wire::Name;

use crate::declare::{Layer, Setting};
use crate::hosts::HostsBuilder;
use crate::policies::Policies;
use crate::settings::{RouteSettings, Settings};
use crate::spelling::{nearest, spelling};
use crate::text::LineError;
use crate::values::Zones;
use crate::yaml::{self, YamlEntry};

pub(crate) const SECTIONS: [&str; 4] = ["routes", "hosts", "aliases", "policies"];

/// Some lists are searched from end to end, as for duplicates.
const MAX_LIST_LENGTH: usize = 10_000;

#[derive(Default)]
pub(crate) struct SettingsFile {
    pub settings: Layer,
    pub routes: Vec<FileRoute>,
    pub hosts: HostsBuilder,
    pub aliases: Rewrites,
    /// The aliases in one spelling, for the digest.
    pub alias_texts: BTreeMap<String, String>,
    pub policies: Policies,
    pub warnings: Vec<LineError>,
}

pub(crate) struct FileRoute {
    pub zones: Zones,
    pub line: u64,
    /// Routes that set the same share this, since a block list has very many of them.
    pub settings: Rc<Layer>,
}

impl SettingsFile {
    /// Relative paths in it start at `folder`.
    pub(crate) fn parse(text: &str, folder: &Path) -> Result<Self, LineError> {
        let mut file = Self::default();
        let Some(document) = yaml::parse(text)? else {
            return Ok(file);
        };
        let entries = document.entries().ok_or_else(|| {
            LineError(
                document.line,
                "settings are lines of `key: value`".to_owned(),
            )
        })?;
        let keys = Keys::of_top_level(folder);
        let mut sections = HashSet::new();
        for entry in entries {
            let section = spelling(&entry.key);
            let children = || {
                entry
                    .value
                    .entries()
                    .ok_or_else(|| entry.fault("this is a mapping, with a name before each colon"))
            };
            match section.as_str() {
                "routes" | "hosts" | "aliases" | "policies"
                    if !sections.insert(section.clone()) =>
                {
                    return Err(entry.fault("this stands twice"));
                }
                "routes" => file.read_routes(children()?, folder)?,
                "hosts" => file.read_hosts(children()?)?,
                "aliases" => file.read_aliases(children()?)?,
                "policies" => file.policies = Policies::read(children()?)?,
                _ => keys.read(&entry.key, entry, &mut file.settings)?,
            }
        }
        Ok(file)
    }

    /// The settings that can be read, of a file that may have faults elsewhere.
    pub(crate) fn readable_settings(text: &str, folder: &Path) -> Layer {
        let mut settings = Layer::new();
        let keys = Keys::of_top_level(folder);
        let document = yaml::parse(text).ok().flatten();
        let entries = document.as_ref().and_then(|document| document.entries());
        for entry in entries.unwrap_or_default() {
            let _ = keys.read(&entry.key, entry, &mut settings);
        }
        settings
    }

    fn read_routes(&mut self, entries: &[YamlEntry], folder: &Path) -> Result<(), LineError> {
        let keys = Keys::new(RouteSettings::declarations().iter(), &[], folder);
        let mut seen = HashSet::new();
        let mut layers = HashSet::new();
        for entry in entries {
            refuse_wildcard(&entry.key, entry)?;
            let zones: Zones = (entry.key.parse()).map_err(|cause| LineError(entry.line, cause))?;
            let mut settings = Layer::new();
            keys.read_route(entry, &mut settings)?;
            if settings.is_empty() {
                return Err(entry.fault("this route sets nothing; give it an upstream"));
            }
            if !seen.insert(zones.clone()) {
                return Err(entry.fault("this zone has a route already"));
            }
            if zones.is_mistyped_network() {
                self.warnings.push(entry.fault(
                    "this route is never used, since it is neither a network nor a name that clients ask for",
                ));
            }
            // The root's route is the top level by another name.
            if zones.is_root() {
                keys.read_route(entry, &mut self.settings)?;
                continue;
            }
            let settings = layers.get(&settings).cloned().unwrap_or_else(|| {
                let new = Rc::new(settings);
                layers.insert(Rc::clone(&new));
                new
            });
            self.routes.push(FileRoute {
                zones,
                line: entry.line,
                settings,
            });
        }
        Ok(())
    }

    fn read_hosts(&mut self, entries: &[YamlEntry]) -> Result<(), LineError> {
        for entry in entries {
            if entry.key.parse::<IpAddr>().is_ok() {
                return Err(entry.fault("the name comes first, then its addresses"));
            }
            let name = match entry.key.strip_prefix("*.") {
                Some(suffix) => (plain_name(suffix, entry)?.child([&b"*"[..]]))
                    .ok_or_else(|| entry.fault("this leaves no room for a name beneath it"))?,
                None => plain_name(&entry.key, entry)?,
            };
            let addresses = entry.texts()?;
            if addresses.is_empty() {
                return Err(entry.fault("this host has no address"));
            }
            for (line, text) in addresses {
                let address = text.parse().map_err(|_| {
                    LineError(
                        line,
                        format!("{}: {text:?} is not an IP address", entry.key),
                    )
                })?;
                self.hosts.add(&name, address);
            }
        }
        Ok(())
    }

    fn read_aliases(&mut self, entries: &[YamlEntry]) -> Result<(), LineError> {
        for entry in entries {
            let [(_, to)] = entry.texts()?[..] else {
                return Err(entry.fault("an alias stands for one name"));
            };
            match (entry.key.strip_prefix("*."), to.strip_prefix("*.")) {
                _ if to.parse::<IpAddr>().is_ok() => {
                    return Err(
                        entry.fault("an alias stands for a name; an address goes under hosts")
                    );
                }
                (None, None) => {
                    self.aliases
                        .add_exact(&plain_name(&entry.key, entry)?, &plain_name(to, entry)?);
                }
                (Some(from), Some(to)) => {
                    self.aliases
                        .add_suffix(&plain_name(from, entry)?, &plain_name(to, entry)?);
                }
                (Some(from), None) => {
                    self.aliases
                        .add_wildcard(&plain_name(from, entry)?, &plain_name(to, entry)?);
                }
                (None, Some(_)) => {
                    return Err(entry.fault(
                        "one name cannot stand for many; start both sides with `*.`, or neither",
                    ));
                }
            }
            let [from, to] =
                [&entry.key, to].map(|name| name.trim_end_matches('.').to_ascii_lowercase());
            if self.alias_texts.insert(from, to).is_some() {
                return Err(entry.fault("this name has an alias already"));
            }
        }
        Ok(())
    }
}

fn refuse_wildcard(text: &str, entry: &YamlEntry) -> Result<(), LineError> {
    if text.contains('*') {
        return Err(entry.fault("a wildcard cannot stand here; a route covers the names beneath its zone, and a host or an alias may start with `*.`"));
    }
    Ok(())
}

fn plain_name(text: &str, entry: &YamlEntry) -> Result<Name, LineError> {
    refuse_wildcard(text, entry)?;
    text.parse()
        .map_err(|error| LineError(entry.line, format!("{error}")))
}

/// The keys that may stand in one place of the file.
struct Keys<'a> {
    by_spelling: BTreeMap<String, &'static Setting>,
    /// Those that the caller reads itself.
    sections: &'a [&'a str],
    folder: &'a Path,
}

impl<'a> Keys<'a> {
    fn new(
        settings: impl Iterator<Item = &'static Setting>,
        sections: &'a [&'a str],
        folder: &'a Path,
    ) -> Self {
        let by_spelling = settings.map(|setting| (spelling(&setting.key), setting));
        Self {
            by_spelling: by_spelling.collect(),
            sections,
            folder,
        }
    }

    fn of_top_level(folder: &'a Path) -> Self {
        Self::new(Settings::declarations(), &SECTIONS, folder)
    }

    /// A route is its settings, or just its upstreams.
    fn read_route(&self, route: &YamlEntry, into: &mut Layer) -> Result<(), LineError> {
        match route.value.entries() {
            Some(settings) => settings
                .iter()
                .try_for_each(|setting| self.read(&setting.key, setting, into)),
            None => self.read("upstream", route, into),
        }
    }

    fn read(&self, key: &str, entry: &YamlEntry, into: &mut Layer) -> Result<(), LineError> {
        let Some(&setting) = self.by_spelling.get(&spelling(key)) else {
            let keys = self.by_spelling.values().map(|setting| &*setting.key);
            return Err(entry.fault(format_args!(
                "there is no such setting here; the nearest is {}",
                nearest(key, keys.chain(self.sections.iter().copied()))
            )));
        };
        let mut values = Vec::new();
        for (line, text) in texts_of(setting, entry)? {
            for text in text.split(|at| at == ',' && setting.splits_at_commas) {
                (setting.check)(text)
                    .map_err(|cause| LineError(line, format!("{}: {cause}", setting.key)))?;
                values.push(if setting.is_path && text != "-" {
                    self.folder.join(text).display().to_string()
                } else {
                    text.to_owned()
                });
            }
        }
        if values.len() > 1 && !setting.is_list {
            return Err(entry.fault("this takes one value, not a list"));
        }
        if values.len() > MAX_LIST_LENGTH {
            return Err(entry.fault("this is over the limit of 10,000 values"));
        }
        if !values.is_empty() && into.insert(&setting.key, values).is_some() {
            return Err(entry.fault("this is set twice"));
        }
        Ok(())
    }
}

/// An entry's values as they would be typed after its flag, each with its line.
fn texts_of(setting: &Setting, entry: &YamlEntry) -> Result<Vec<(u64, String)>, LineError> {
    match entry.value.entries() {
        // `rcodes: [a, b]` is `rcodes=a,b`.
        Some(filters) if setting.key == "query-log" => {
            let filter = |filter: &YamlEntry| {
                let values: Vec<_> = filter.texts()?.into_iter().map(|(_, text)| text).collect();
                Ok((filter.line, format!("{}={}", filter.key, values.join(","))))
            };
            filters.iter().map(filter).collect()
        }
        // YAML takes `!legacy` for a tag on nothing.
        Some([]) if setting.key.ends_with("-labels") => {
            Err(entry.fault("this is empty; a selector that starts with ! needs quotes"))
        }
        _ => {
            let texts = entry.texts()?.into_iter();
            Ok(texts.map(|(line, text)| (line, text.to_owned())).collect())
        }
    }
}
