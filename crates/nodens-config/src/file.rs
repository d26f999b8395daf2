//! The settings file. A key that is a flag goes through that flag's own parser.

use std::any::TypeId;
use std::collections::{BTreeMap, HashSet};
use std::error::Error as _;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, Args, Command};
use nodens_resolve::Rewrites;
use nodens_wire::Name;

use crate::layer::Layer;
use crate::settings::{RouteSettings, Settings, flags_of};
use crate::yaml::{self, LineError, YamlEntry};

pub(crate) const SECTIONS: [&str; 3] = ["routes", "hosts", "aliases"];

#[derive(Default)]
pub(crate) struct SettingsFile {
    /// By the name of the flag.
    pub settings: BTreeMap<String, Layer>,
    pub routes: Vec<FileRoute>,
    pub hosts: Vec<(Name, IpAddr)>,
    pub aliases: Rewrites,
    /// The same in one spelling, for the digest.
    pub alias_texts: BTreeMap<String, String>,
}

pub(crate) struct FileRoute {
    pub zone: Name,
    pub line: u64,
    pub settings: BTreeMap<String, Layer>,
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
        let mut parser = KeyParser::new::<Settings>(folder, &SECTIONS);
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
                "routes" | "hosts" | "aliases" if !sections.insert(section.clone()) => {
                    return Err(entry.fault("this stands twice"));
                }
                "routes" => file.read_routes(children()?, &mut parser)?,
                "hosts" => file.read_hosts(children()?)?,
                "aliases" => file.read_aliases(children()?)?,
                _ => parser.read(&entry.key, entry, &mut file.settings)?,
            }
        }
        Ok(file)
    }

    /// The settings that can be read, of a file that may have faults elsewhere.
    pub(crate) fn readable_settings(text: &str, folder: &Path) -> BTreeMap<String, Layer> {
        let mut settings = BTreeMap::new();
        let mut parser = KeyParser::new::<Settings>(folder, &[]);
        let document = yaml::parse(text).ok().flatten();
        let entries = document.as_ref().and_then(|document| document.entries());
        for entry in entries.unwrap_or_default() {
            let _ = parser.read(&entry.key, entry, &mut settings);
        }
        settings
    }

    fn read_routes(
        &mut self,
        entries: &[YamlEntry],
        top: &mut KeyParser<'_>,
    ) -> Result<(), LineError> {
        let mut parser = KeyParser::new::<RouteSettings>(top.folder, &[]);
        let mut zones = HashSet::new();
        for entry in entries {
            let mut route = FileRoute {
                zone: plain_name(&entry.key, entry)?,
                line: entry.line,
                settings: BTreeMap::new(),
            };
            parser.read_route(entry, &mut route.settings)?;
            if route.settings.is_empty() {
                return Err(entry.fault("this route sets nothing; give it an upstream"));
            }
            if !zones.insert(route.zone.clone()) {
                return Err(entry.fault("this zone has a route already"));
            }
            // The root's route is the top level by another name.
            if route.zone == Name::ROOT {
                top.read_route(entry, &mut self.settings)?;
            } else {
                self.routes.push(route);
            }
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
                self.hosts.push((name.clone(), address));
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
                        .add_exact(&plain_name(&entry.key, entry)?, plain_name(to, entry)?);
                }
                (Some(from), Some(to)) => {
                    self.aliases
                        .add_suffix(&plain_name(from, entry)?, plain_name(to, entry)?);
                }
                (Some(from), None) => {
                    self.aliases
                        .add_wildcard(&plain_name(from, entry)?, plain_name(to, entry)?);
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

fn plain_name(text: &str, entry: &YamlEntry) -> Result<Name, LineError> {
    if text.contains('*') {
        return Err(entry.fault("a wildcard cannot stand here; a route covers the names beneath its zone, and a host or an alias may start with `*.`"));
    }
    text.parse()
        .map_err(|error| LineError(entry.line, format!("{error}")))
}

/// `cluster-domain`, `clusterDomain` and `CLUSTER_DOMAIN` are one key.
pub(crate) fn spelling(key: &str) -> String {
    key.replace(['-', '_'], "").to_ascii_lowercase()
}

pub(crate) fn nearest<'a>(text: &str, choices: impl Iterator<Item = &'a str>) -> &'a str {
    let likeness = |choice: &&str| strsim::jaro_winkler(&spelling(text), &spelling(choice));
    choices
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .unwrap_or_default()
}

struct KeyParser<'a> {
    command: Command,
    folder: &'a Path,
    /// Keys that the caller reads itself.
    others: &'a [&'a str],
}

impl<'a> KeyParser<'a> {
    fn new<T: Args>(folder: &'a Path, others: &'a [&'a str]) -> Self {
        Self {
            command: flags_of::<T>(),
            folder,
            others,
        }
    }

    /// A route is its settings, or just its upstreams.
    fn read_route(
        &mut self,
        route: &YamlEntry,
        into: &mut BTreeMap<String, Layer>,
    ) -> Result<(), LineError> {
        match route.value.entries() {
            Some(settings) => settings
                .iter()
                .try_for_each(|setting| self.read(&setting.key, setting, into)),
            None => self.read("upstream", route, into),
        }
    }

    fn read(
        &mut self,
        key: &str,
        entry: &YamlEntry,
        into: &mut BTreeMap<String, Layer>,
    ) -> Result<(), LineError> {
        let flags = || {
            self.command
                .get_arguments()
                .filter_map(|arg| Some((arg.get_long().filter(|&long| long != "config")?, arg)))
        };
        let Some((flag, arg)) = flags().find(|(flag, _)| spelling(flag) == spelling(key)) else {
            let choices = flags()
                .map(|(flag, _)| flag)
                .chain(self.others.iter().copied());
            return Err(entry.fault(format_args!(
                "there is no such setting here; the nearest is {}",
                nearest(key, choices)
            )));
        };
        let flag = flag.to_owned();
        let arg = arg.clone();
        let pairs = entry.value.entries().filter(|_| flag == "query-log");
        let filters = pairs.into_iter().flatten().map(filter_text);
        let filters = filters.collect::<Result<Vec<_>, _>>()?;
        let texts = match pairs {
            Some(_) => filters
                .iter()
                .map(|(line, text)| (*line, &**text))
                .collect(),
            None => entry.texts()?,
        };
        // YAML takes `!legacy` for a tag on nothing.
        if flag.ends_with("-labels") && entry.value.entries().is_some() {
            return Err(entry.fault("this is empty; a selector that starts with ! needs quotes"));
        }
        if texts.len() > 1 && !matches!(arg.get_action(), ArgAction::Append) {
            return Err(entry.fault("this takes one value, not a list"));
        }
        let is_path = arg.get_value_parser().type_id() == TypeId::of::<PathBuf>();
        let mut words = Vec::new();
        for (line, text) in texts {
            let value = if is_path && text != "-" {
                self.folder.join(text).display().to_string()
            } else {
                text.to_owned()
            };
            words.push(format!("--{flag}={value}"));
            (self.command.try_get_matches_from_mut(words.last())).map_err(|error| {
                LineError(line, format!("{flag}: {}", refusal(&arg, text, &error)))
            })?;
        }
        let matches = self
            .command
            .try_get_matches_from_mut(&words)
            .map_err(|error| entry.fault(error.kind()))?;
        if !words.is_empty() && into.insert(flag, Layer::new(&matches)).is_some() {
            return Err(entry.fault("this is set twice"));
        }
        Ok(())
    }
}

/// `rcodes: [a, b]` as the flag has it: `rcodes=a,b`.
fn filter_text(entry: &YamlEntry) -> Result<(u64, String), LineError> {
    let values: Vec<_> = entry.texts()?.into_iter().map(|(_, text)| text).collect();
    Ok((entry.line, format!("{}={}", entry.key, values.join(","))))
}

fn refusal(arg: &Arg, text: &str, error: &clap::Error) -> String {
    let possible = arg.get_possible_values();
    let choices: Vec<_> = possible
        .iter()
        .map(clap::builder::PossibleValue::get_name)
        .collect();
    match error.source() {
        _ if !choices.is_empty() => {
            format!(
                "{text:?} is not one of {}; the nearest is {}",
                choices.join(", "),
                nearest(text, choices.iter().copied())
            )
        }
        Some(cause) if cause.is::<std::num::ParseIntError>() => {
            format!("{text:?} is not a whole number above 0")
        }
        Some(cause) => cause.to_string(),
        None => format!("{text:?} is not a value for it"),
    }
}
