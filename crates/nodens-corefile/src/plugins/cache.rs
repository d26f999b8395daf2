//! `cache`: how long answers are kept.

use super::{Directive, Draft, NO_SUCH_OPTION, Read, Zone, Zones};

pub(crate) struct Cache<'a> {
    pub directive: &'a Directive,
    pub zones: Zones,
    success: Bounds,
    denial: Bounds,
    pub failure_ttl: Option<String>,
    pub serve_stale: Option<String>,
}

/// In seconds.
#[derive(Default)]
struct Bounds {
    /// CoreDNS's own floor of 5 s is not carried over, since nobody asked for it.
    min: u32,
    max: u32,
    disabled: Zones,
}

impl Bounds {
    fn read(&mut self, times: &[&str]) -> Read<()> {
        for (bound, time) in [&mut self.max, &mut self.min].into_iter().zip(times) {
            *bound = time.parse().or(Err("its times are not whole seconds"))?;
        }
        Ok(())
    }

    fn at(&self, zone: &Zone) -> (u32, u32) {
        let max = if zone.is_in(&self.disabled) {
            0
        } else {
            self.max
        };
        (self.min.min(max), max)
    }
}

impl<'a> Cache<'a> {
    pub(super) fn read(
        directive: &'a Directive,
        zones: &Zones,
        draft: &mut Draft<'a>,
    ) -> Read<Self> {
        let arguments = directive.arguments();
        let ttl = arguments.first().and_then(|ttl| ttl.parse().ok());
        let bounds = |default| Bounds {
            max: ttl.unwrap_or(default),
            ..Bounds::default()
        };
        let mut cache = Self {
            directive,
            zones: draft.zones(&arguments[ttl.iter().count()..], zones)?,
            success: bounds(3600),
            denial: bounds(1800),
            failure_ttl: None,
            serve_stale: None,
        };
        for option in &directive.block {
            if let Err(why) = cache.read_option(&option.lower_case().words(), draft) {
                draft.remarks.minor(option, why);
            }
        }
        Ok(cache)
    }

    fn read_option(&mut self, words: &[&str], draft: &mut Draft<'a>) -> Read<()> {
        match words {
            ["success", _capacity, times @ ..] => self.success.read(times)?,
            ["denial", _capacity, times @ ..] => self.denial.read(times)?,
            ["disable", "success", zones @ ..] => {
                self.success.disabled = draft.zones(zones, &[Zone::ROOT].into())?;
            }
            ["disable", "denial", zones @ ..] => {
                self.denial.disabled = draft.zones(zones, &[Zone::ROOT].into())?;
            }
            ["servfail", time] => self.failure_ttl = Some((*time).to_owned()),
            ["serve_stale", time, ..] => self.serve_stale = Some((*time).to_owned()),
            ["serve_stale"] | ["prefetch", ..] => {}
            _ => return Err(NO_SUCH_OPTION),
        }
        Ok(())
    }

    /// The least and the most, for positive answers and then for negative ones.
    pub(crate) fn bounds(&self, zone: &Zone) -> [(u32, u32); 2] {
        [self.success.at(zone), self.denial.at(zone)]
    }
}
