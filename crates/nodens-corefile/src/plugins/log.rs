//! `log`: which names, and which classes of reply.

use std::collections::BTreeSet;

use super::{Directive, Draft, Read, Zone, Zones};

/// CoreDNS's classes, as the codes that `query-log` filters by.
const CLASSES: [(&str, &[&str]); 3] = [
    ("success", &["NOERROR"]),
    ("denial", &["NXDOMAIN"]),
    ("error", &["SERVFAIL", "REFUSED", "FORMERR", "NOTIMP"]),
];

pub(crate) struct Log<'a> {
    pub directive: &'a Directive,
    pub zones: Zones,
    classes: BTreeSet<&'static str>,
}

impl<'a> Log<'a> {
    pub(super) fn read(directive: &'a Directive, draft: &mut Draft<'a>) -> Read<Self> {
        let mut names = directive.arguments();
        // The last may be the format of a line.
        if names.len() > 1 {
            names.pop_if(|last| last.contains('{'));
        }
        let mut classes = BTreeSet::new();
        for option in &directive.block {
            let lower_case = option.lower_case();
            let ["class", ref listed @ ..] = lower_case.words()[..] else {
                return Err("its only option is class");
            };
            for &name in listed {
                let all = CLASSES.iter().map(|&(class, _)| class);
                let meant: Vec<_> = all
                    .filter(|&class| class == name || name == "all")
                    .collect();
                if meant.is_empty() {
                    return Err("the classes are success, denial, error and all");
                }
                classes.extend(meant);
            }
        }
        if classes.is_empty() {
            classes.extend(CLASSES.map(|(class, _)| class));
        }
        if classes.contains("success") != classes.contains("denial") {
            let why =
                "query-log filters by code, so NODATA counts as the class success, not denial";
            draft.remarks.minor(directive, why);
        }
        Ok(Self {
            directive,
            zones: draft.zones(&names, &[Zone::ROOT].into())?,
            classes,
        })
    }

    /// The codes of all the classes that any of `logs` has, or `None` if that is every class.
    pub(crate) fn rcodes(logs: &[&Self]) -> Option<Vec<&'static str>> {
        let is_logged = |class| logs.iter().any(|log| log.classes.contains(class));
        let logged: Vec<_> = CLASSES
            .iter()
            .filter(|(class, _)| is_logged(class))
            .collect();
        let codes = logged.iter().flat_map(|(_, codes)| codes.iter().copied());
        (logged.len() < CLASSES.len()).then(|| codes.collect())
    }
}
