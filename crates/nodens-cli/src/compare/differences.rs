//! Telling a difference by design from one that is not.
//!
//! One is by design only if the other server's answer can be accounted for from the same objects.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::net::IpAddr;

use nodens_wire::{Answer, Name, Question, Rcode, Record, Section, Type};
use nodens_zone::{Lookup, PodNames, Zone, ZoneConfig};

/// A reply of this many records may have been cut to fit 64 KiB.
const MAY_BE_CUT: usize = 500;

/// An answer without what may differ freely: order, TTLs, letter case, SRV priority and weight.
#[derive(PartialEq, Eq)]
pub(super) struct NormalizedAnswer {
    rcode: Rcode,
    data: BTreeSet<String>,
}

fn data(record: Record<'_>) -> String {
    let text = record.data().to_ascii_lowercase();
    if record.rtype == Type::SRV {
        text.splitn(3, ' ').last().unwrap_or_default().to_owned()
    } else {
        text
    }
}

impl NormalizedAnswer {
    pub(super) fn theirs(answer: &Answer, question: &Question) -> Self {
        let answers = answer
            .records(&question.name)
            .filter(|(section, _)| *section == Section::Answer);
        let own = answers
            .map(|(_, record)| record)
            .filter(|record| record.owner == question.name.as_bytes());
        Self {
            rcode: answer.rcode,
            data: own.map(data).collect(),
        }
    }

    pub(super) fn ours(zone: &Zone, rules: &ZoneConfig, name: &Name, qtype: Type) -> Self {
        let mut answer = Self {
            rcode: Rcode::NOERROR,
            data: BTreeSet::new(),
        };
        match zone.lookup(rules, name) {
            Lookup::Found(node) => {
                let _ = node.records(name, qtype, 0, |record| {
                    answer.data.insert(data(record));
                    Ok(())
                });
            }
            Lookup::Alias(target) => answer.data = [target.to_string()].into(),
            Lookup::NoSuchName | Lookup::NotOurs | Lookup::Unknown => {
                answer.rcode = Rcode::NXDOMAIN;
            }
        }
        answer
    }

    /// What SRV or PTR data lead to: the port, if there is one, and each address of the target.
    fn destinations(&self, zone: &Zone, rules: &ZoneConfig) -> Option<BTreeSet<(&str, IpAddr)>> {
        let mut destinations = BTreeSet::new();
        for data in &self.data {
            let (port, target) = data.split_once(' ').unwrap_or(("", data));
            let addresses = Some(zone.addresses_behind(rules, &target.parse().ok()?))
                .filter(|addresses| !addresses.is_empty())?;
            destinations.extend(addresses.into_iter().map(|address| (port, address)));
        }
        Some(destinations)
    }
}

impl fmt::Display for NormalizedAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rcode {
            Rcode::NOERROR if self.data.is_empty() => f.write_str("NODATA"),
            Rcode::NOERROR => f.write_str(
                &self
                    .data
                    .iter()
                    .map(String::as_str)
                    .collect::<Vec<_>>()
                    .join(", "),
            ),
            rcode => rcode.fmt(f),
        }
    }
}

#[derive(Default)]
pub(super) struct Classifier {
    /// Each address that the other server gave for an endpoint's label, with the Service's name.
    known: HashSet<(Box<[u8]>, IpAddr)>,
}

fn parent(name: &Name) -> Box<[u8]> {
    name.suffixes().nth(1).unwrap_or_default().into()
}

impl Classifier {
    pub(super) fn learn(
        &mut self,
        zone: &Zone,
        rules: &ZoneConfig,
        name: &Name,
        theirs: &NormalizedAnswer,
    ) {
        if matches!(zone.lookup(rules, name), Lookup::Found(_)) {
            self.known.extend(
                theirs
                    .data
                    .iter()
                    .filter_map(|data| Some((parent(name), data.parse().ok()?))),
            );
        }
    }

    /// Why their answer differs from ours, if that is by design.
    pub(super) fn reason(
        &self,
        zone: &Zone,
        rules: &ZoneConfig,
        name: &Name,
        qtype: Type,
        theirs: &NormalizedAnswer,
    ) -> Option<&'static str> {
        let ours = NormalizedAnswer::ours(zone, rules, name, qtype);
        let is_negative = theirs.data.is_empty() && !theirs.rcode.is_failure();
        let is_pod_name =
            matches!(zone.lookup(rules, name), Lookup::Found(node) if node.is_pod_name());
        let [our_ends, their_ends] = [&ours, theirs].map(|answer| answer.destinations(zone, rules));
        let is_window = |theirs: usize, within: bool| theirs >= MAY_BE_CUT && within;
        match qtype {
            Type::A | Type::AAAA if is_negative && is_pod_name => {
                if NormalizedAnswer::ours(
                    zone,
                    &ZoneConfig {
                        pod_names: PodNames::Off,
                        ..rules.clone()
                    },
                    name,
                    qtype,
                )
                .data
                .is_empty()
                {
                    return Some("a pod's name resolves under each of its headless Services");
                }
                let has_other_label = ours.data.iter().all(|data| {
                    data.parse()
                        .is_ok_and(|address| self.known.contains(&(parent(name), address)))
                });
                let was_invalid = name
                    .labels()
                    .next()
                    .is_some_and(|label| label.ends_with(b"--0"));
                has_other_label
                    .then_some(
                        "an endpoint answers to its dashed address as well as to its hostname",
                    )
                    .or(was_invalid.then_some("a dashed IPv6 address never ends in a dash"))
            }
            Type::A | Type::AAAA => is_window(theirs.data.len(), theirs.data.is_subset(&ours.data))
                .then_some(
                    "the records do not all fit in one reply, and each server picks its own subset",
                ),
            Type::SRV if ours.rcode == Rcode::NOERROR && ours.data.is_empty() => {
                let portless = theirs
                    .data
                    .iter()
                    .all(|data| data.starts_with("0 ") || data.starts_with("65535 "));
                (portless && !theirs.rcode.is_failure())
                    .then_some("a Service without ports has no SRV records, and still exists")
            }
            Type::SRV => {
                let ours = our_ends?;
                let theirs = their_ends.filter(|ends| !ends.is_empty())?;
                (ours == theirs || is_window(theirs.len(), theirs.is_subset(&ours)))
                    .then_some("SRV targets are the same endpoints, by their pods' names")
            }
            Type::PTR => {
                let address = name.reversed_address()?;
                let leads_back = |data: &String| {
                    data.parse().is_ok_and(|target| {
                        zone.addresses_behind(rules, &target).contains(&address)
                    })
                };
                (!theirs.data.is_empty() && theirs.data.iter().all(leads_back)).then_some("an address has one PTR record for each namespace, which uses the pod's name if the pod has no hostname")
            }
            _ => None,
        }
    }
}
