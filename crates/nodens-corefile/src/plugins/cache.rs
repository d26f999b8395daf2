//! `cache`: how long answers are kept.

use nodens_wire::Name;

use super::{Directive, Setting, Zones};

#[derive(Debug)]
pub(crate) struct Cache {
    zones: Zones,
    settings: Vec<Setting>,
    /// Where nothing is cached, each with the settings that say so.
    pub disabled: Vec<(Zones, Vec<Setting>)>,
}

/// The settings for the longest and the shortest time.
fn bounds(class: &str) -> Option<[&'static str; 2]> {
    match class {
        "success" => Some(["max-ttl", "min-ttl"]),
        "denial" => Some(["max-negative-ttl", "min-negative-ttl"]),
        _ => None,
    }
}

impl Cache {
    /// CoreDNS's own floor of 5 s is not carried over, since nobody asked for it.
    pub(super) fn read(directive: &Directive, default: &Zones) -> Option<Self> {
        let seconds = |key, time: u32, from| Setting::new(key, format!("{time}s"), from);
        let arguments = directive.arguments();
        let ttl: Option<u32> = arguments.first().and_then(|ttl| ttl.parse().ok());
        let mut cache = Self {
            zones: Zones::parse(&arguments[ttl.iter().count()..], default)?,
            settings: Vec::from_iter(ttl.map(|ttl| seconds("max-ttl", ttl, directive))),
            disabled: Vec::new(),
        };
        for option in &directive.block {
            let keywords = option.keywords();
            let words: Vec<_> = keywords.split_whitespace().collect();
            let settings = &mut cache.settings;
            match (option.name().as_str(), &words[..]) {
                ("disable", [class, zones @ ..]) => {
                    let off = bounds(class)?.map(|key| seconds(key, 0, option));
                    (cache.disabled).push((Zones::parse(zones, &Zones::root())?, off.into()));
                }
                (class @ ("success" | "denial"), [_capacity, times @ ..]) => {
                    let times = times.iter().map(|time| time.parse().ok());
                    let times: Vec<u32> = times.collect::<Option<_>>()?;
                    for (key, &time) in bounds(class)?.into_iter().zip(&times) {
                        settings.push(seconds(key, time.min(times[0]), option));
                    }
                }
                ("servfail", [time]) => settings.push(Setting::new("failure-ttl", *time, option)),
                ("serve_stale", [time, ..]) => {
                    settings.push(Setting::new("serve-stale", *time, option));
                }
                ("serve_stale" | "prefetch" | "keepttl", _) => {}
                _ => return None,
            }
        }
        Some(cache)
    }

    /// A later setting replaces an earlier one.
    pub(crate) fn settings_at(&self, zone: &Name) -> impl Iterator<Item = &Setting> {
        let disabled = self.disabled.iter().filter(|(zones, _)| zones.hold(zone));
        let all = (self.settings.iter()).chain(disabled.flat_map(|(_, off)| off));
        all.filter(|_| self.zones.hold(zone))
    }

    pub(crate) fn zone_lists(&self) -> impl Iterator<Item = &Zones> {
        let disabled = self.disabled.iter().map(|(zones, _)| zones);
        disabled.chain([&self.zones])
    }
}
