//! `template`, where it gives a fixed reply: an error code, no AAAA, addresses, or a CNAME.

use std::net::IpAddr;

use super::{Directive, Draft, Effect, Intercept, Names, Read, Scope, Zone, Zones};
use crate::pattern::{Extent, Pattern};

/// AKS spares Azure's resolver the names that a search path makes up, which do not exist there either.
const AKS_SHORT_CUT: &str = r"^(?:[^.]+\.){4,}internal\.cloudapp\.net\.$";

#[derive(Default)]
struct Options<'a> {
    regexes: Vec<&'a str>,
    answers: Vec<&'a str>,
    rcode: Option<String>,
}

pub(super) fn read<'a>(
    directive: &'a Directive,
    zones: &Zones,
    draft: &mut Draft<'a>,
) -> Read<Vec<Intercept<'a>>> {
    let lower_case = directive.lower_case();
    let [_, "in" | "any", qtype, ref own_zones @ ..] = lower_case.words()[..] else {
        return Err("nodens serves the class IN alone");
    };
    let scope = Scope::read(directive, own_zones, zones, draft)?;
    let options = Options::read(directive)?;
    if options.regexes == [AKS_SHORT_CUT] && options.rcode.as_deref() == Some("nxdomain") {
        let why = "these names are forwarded, and Azure's resolver answers NXDOMAIN";
        draft.remarks.note(directive, why);
        return Ok(Vec::new());
    }

    draft.mention(options.regexes.len() * scope.zones.len())?;
    let (names, mut differences) = matched(&options.regexes, &scope)?;
    // Each name gets every answer.
    draft.mention(options.answers.len() * names.len())?;
    let (effect, difference) = options.effect(qtype, &names)?;
    differences.extend(difference);
    let intercepts = if matches!(effect, Effect::Block(_) | Effect::NoAaaa) {
        let zones = whole_zones(&names, &mut differences)?;
        for zone in &zones {
            draft.add_boundary(zone);
        }
        Intercept::each(directive, &zones, &effect)
    } else {
        let intercept = |names| Intercept {
            directive,
            names,
            effect: effect.clone(),
        };
        names.into_iter().map(intercept).collect()
    };
    for why in differences {
        draft.remarks.minor(directive, why);
    }
    Ok(intercepts)
}

/// The names that a template takes, and how it differs from a table of those.
fn matched(regexes: &[&str], scope: &Scope) -> Read<(Vec<Names>, Vec<&'static str>)> {
    let (mut names, mut differences) = (Vec::new(), Vec::new());
    for regex in if regexes.is_empty() { &[".*"] } else { regexes } {
        let mut pattern = Pattern::parse(regex).ok_or("its pattern is not a name or a suffix")?;
        // Within its suffix it matches everything, and so has no look-alikes.
        let is_confined = scope.zones.iter().all(|zone| pattern.suffix.holds(zone));
        pattern.is_loose &= !(is_confined && pattern.extent != Extent::Apex);
        differences.extend(pattern.difference());
        for some in pattern.names() {
            names.extend(scope.zones.iter().flat_map(|zone| some.within(zone)));
        }
    }
    names.sort();
    names.dedup();
    let ended = scope.zones.iter().filter(|zone| scope.ends(zone));
    if !ended
        .flat_map(Names::whole)
        .all(|part| names.binary_search(&part).is_ok())
    {
        differences.push("without fallthrough, CoreDNS fails the names that it does not match; nodens looks them up");
    }
    Ok((names, differences))
}

/// A route takes a zone, with its apex and all beneath.
fn whole_zones(names: &[Names], differences: &mut Vec<&'static str>) -> Read<Zones> {
    let mut zones = Zones::new();
    for some in names {
        let [apex, beneath] =
            Names::whole(some.zone()).map(|part| names.binary_search(&part).is_ok());
        if !beneath {
            return Err("a route cannot take a name without those beneath it");
        } else if !apex {
            differences.push("a route also takes the name at the top of its zone");
        }
        zones.extend(matches!(some, Names::Beneath(_)).then(|| some.zone().clone()));
    }
    Ok(zones)
}

impl<'a> Options<'a> {
    fn read(directive: &'a Directive) -> Read<Self> {
        let mut options = Self::default();
        for option in &directive.block {
            match option.lower_case().words()[..] {
                ["match", ..] => options.regexes.extend(option.arguments()),
                ["answer", ..] => options.answers.extend(option.arguments()),
                ["rcode", code] => options.rcode = Some(code.to_owned()),
                [
                    "authority" | "additional" | "ederror" | "fallthrough" | "upstream",
                    ..,
                ] => {}
                _ => return Err("nodens has no expressions"),
            }
        }
        Ok(options)
    }

    fn effect(&self, qtype: &str, names: &[Names]) -> Read<(Effect, Option<&'static str>)> {
        let rcode = self.rcode.as_deref().unwrap_or("noerror");
        Ok(match (qtype, rcode, &self.answers[..]) {
            ("any", "nxdomain", []) => (Effect::Block("nxdomain"), None),
            ("any", "refused", []) => (Effect::Block("refuse"), None),
            ("any", "servfail", _) => (
                Effect::Block("refuse"),
                Some("nodens says REFUSED for SERVFAIL"),
            ),
            ("aaaa", "noerror", []) => (Effect::NoAaaa, None),
            ("aaaa", "nxdomain", []) => {
                let why =
                    "nodens says NODATA, since NXDOMAIN would deny the name's other types too";
                (Effect::NoAaaa, Some(why))
            }
            (_, "noerror", [_, ..]) => self.answer(qtype, names)?,
            _ => {
                return Err(
                    "a route can answer NXDOMAIN or REFUSED for all types, or give no AAAA records",
                );
            }
        })
    }

    fn answer(&self, qtype: &str, names: &[Names]) -> Read<(Effect, Option<&'static str>)> {
        const NOT_FIXED: &str = "its answer is not fixed addresses of the type asked, or one CNAME";
        let records = self.answers.iter().map(|text| record(text, names));
        let records = records.collect::<Option<Vec<_>>>().ok_or(NOT_FIXED)?;
        if let ([(kind, target)], "a" | "aaaa" | "any") = (&records[..], qtype)
            && kind == "cname"
        {
            let why = "an alias gives its target's records of every type, without the CNAME";
            return Ok((
                Effect::Cname(Zone::parse(target).ok_or(NOT_FIXED)?),
                Some(why),
            ));
        }
        let family = if qtype == "any" { &records[0].0 } else { qtype };
        let address = |(kind, data): &(String, String)| {
            let address: IpAddr = data.parse().ok()?;
            let fitting = if address.is_ipv4() { "a" } else { "aaaa" };
            (kind == fitting && kind == family).then_some(address)
        };
        let addresses = records.iter().map(address).collect::<Option<_>>();
        let why = "nodens gives the addresses only to questions of their type";
        Ok((
            Effect::Addresses(addresses.ok_or(NOT_FIXED)?),
            (qtype == "any").then_some(why),
        ))
    }
}

/// The type and the data of a record such as `{{ .Name }} 60 IN A 192.0.2.1`, if it is for the name asked.
fn record(text: &str, names: &[Names]) -> Option<(String, String)> {
    let text = text
        .to_ascii_lowercase()
        .replace("{{ ", "{{")
        .replace(" }}", "}}");
    let words: Vec<_> = text.split_whitespace().collect();
    let [owner, ref between @ .., kind, data] = words[..] else {
        return None;
    };
    let is_asked = owner == "{{.name}}" || names == [Names::Exact(Zone::parse(owner)?)];
    let is_ttl_or_class =
        |word: &&str| ["in", "{{.class}}"].contains(word) || word.parse::<u32>().is_ok();
    (is_asked && between.iter().all(is_ttl_or_class)).then(|| (kind.to_owned(), data.to_owned()))
}
