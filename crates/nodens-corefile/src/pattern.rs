//! The regular expressions that mean a name, or every name under a suffix.
//!
//! They are recognised by their shape, and never run. CoreDNS matches them against the name in lower
//! case, with its final dot.

use super::zone::{Names, Zone};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Pattern {
    pub suffix: Zone,
    pub extent: Extent,
    /// What `{1}` stands for.
    pub group: Group,
    /// It also matches names that merely look alike: an anchor is missing, or a dot is not escaped.
    pub is_loose: bool,
    /// It matches only some of the names beneath, such as those of one more label.
    pub is_narrow: bool,
}

/// Whether it matches the suffix itself, the names beneath it, or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Extent {
    Apex,
    Beneath,
    Whole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Group {
    Other,
    /// The labels before the suffix.
    Labels,
    /// The same, and the dot after them.
    LabelsAndDot,
}

/// What can stand for any labels.
const ANY: [&str; 4] = [".*", ".+", ".*?", ".+?"];
/// What can stand for one label.
const LABEL: [&str; 7] = [
    "[^.]+",
    "[^.]*",
    r"[^\.]+",
    "[a-z0-9-]+",
    "[-a-z0-9]+",
    "[a-zA-Z0-9-]+",
    r"[\w-]+",
];

impl Pattern {
    pub(super) fn parse(regex: &str) -> Option<Self> {
        let regex = plain_spelling(regex);
        let rest = regex.strip_prefix('^').unwrap_or(&regex);
        let starts_anchored = rest.len() < regex.len();
        let mut pattern = Self {
            suffix: Zone::ROOT,
            extent: Extent::Whole,
            group: Group::Other,
            is_loose: false,
            is_narrow: false,
        };
        if [".*", "(.*)", ".+", "(.+)"].contains(&rest.trim_end_matches('$')) {
            return Some(pattern);
        }
        let rest = pattern.read_start(rest, starts_anchored);
        pattern.read_suffix(rest)?;
        Some(pattern)
    }

    /// Reads what stands before the suffix, and returns the rest.
    fn read_start<'a>(&mut self, text: &'a str, is_anchored: bool) -> &'a str {
        let placeholders =
            (ANY.iter().map(|any| (any, false))).chain(LABEL.iter().map(|label| (label, true)));
        for (labels, is_one_label) in placeholders {
            for (form, group, extent) in [
                (
                    format!(r"({labels}\.)?"),
                    Group::LabelsAndDot,
                    Extent::Whole,
                ),
                (format!(r"(?:{labels}\.)?"), Group::Other, Extent::Whole),
                (
                    format!(r"({labels}\.)"),
                    Group::LabelsAndDot,
                    Extent::Beneath,
                ),
                (format!(r"({labels})\."), Group::Labels, Extent::Beneath),
                (format!(r"{labels}\."), Group::Other, Extent::Beneath),
            ] {
                if let Some(rest) = text.strip_prefix(&form) {
                    self.extent = extent;
                    self.is_loose = extent == Extent::Whole && !is_anchored;
                    self.is_narrow = is_one_label && is_anchored;
                    // Without the anchor, the group would be the last label alone.
                    if is_anchored || !is_one_label {
                        self.group = group;
                    }
                    return rest;
                }
            }
        }
        let at_a_label = [r"(^|\.)", r"(?:^|\.)", r"(\.|^)"];
        let rest = at_a_label.iter().find_map(|form| text.strip_prefix(form));
        if let Some(rest) = rest.filter(|_| !is_anchored) {
            return rest;
        }
        if let Some(rest) = text.strip_prefix(r"\.").filter(|_| !is_anchored) {
            self.extent = Extent::Beneath;
            return rest;
        }
        for (form, group) in [("(.*).", Group::Labels), (".*.", Group::Other)] {
            if let Some(rest) = text.strip_prefix(form) {
                (self.extent, self.group, self.is_loose) = (Extent::Beneath, group, true);
                return rest;
            }
        }
        let rest = text.strip_prefix(".*").unwrap_or(text);
        if is_anchored && rest == text {
            self.extent = Extent::Apex;
        } else {
            self.is_loose = true;
        }
        rest
    }

    fn read_suffix(&mut self, text: &str) -> Option<()> {
        let ends = [r"\.$", r"\.?$", ".$", ".?$"];
        let anchored = ends.iter().find_map(|end| text.strip_suffix(end));
        let unanchored = || {
            let ends = [r"\.", r"\.?", "."];
            ends.iter().find_map(|end| text.strip_suffix(end))
        };
        let text = anchored.or_else(unanchored).unwrap_or(text);
        self.is_loose |= anchored.is_none() || text.replace(r"\.", "").contains('.');
        let name = text.replace(r"\.", ".").replace(r"\-", "-");
        // A capital letter never matches.
        if name.contains(char::is_uppercase) || name.ends_with('.') {
            return None;
        }
        self.suffix = Zone::parse(&name)?;
        Some(())
    }

    /// How it differs from its [names](Self::names).
    pub(super) fn difference(&self) -> Option<&'static str> {
        if self.is_narrow {
            Some("its pattern takes one label, and a wildcard takes any number")
        } else if self.is_loose {
            Some(
                r"its pattern also matches names that merely contain it; to be exact, escape its dots and put it between ^ and \.$",
            )
        } else {
            None
        }
    }

    pub(super) fn names(&self) -> Vec<Names> {
        let [apex, beneath] = Names::whole(&self.suffix);
        match self.extent {
            Extent::Apex => vec![apex],
            Extent::Beneath => vec![beneath],
            Extent::Whole => vec![apex, beneath],
        }
    }
}

/// With `\.` for `[.]`, and no name on the first group.
fn plain_spelling(regex: &str) -> String {
    let regex = regex.replace("[.]", r"\.");
    let named = regex.split_once("(?P<").and_then(|(before, after)| {
        let (_, body) = after.split_once('>')?;
        Some(format!("{before}({body}"))
    });
    named.unwrap_or(regex)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_shapes_are_recognised_with_their_faults() {
        for (regex, want) in [
            (r"^(.*)\.a\.test\.$", "*.a.test Labels"),
            (r"(.+)[.]a[.]test[.]$", "*.a.test Labels"),
            (r"^(?P<host>.*)\.a\.test\.?$", "*.a.test Labels"),
            (r"^(.*\.)?a\.test\.$", "a.test *.a.test LabelsAndDot"),
            (r"(^|[.])a\.test\.$", "a.test *.a.test Other"),
            (r"\.a\.test\.$", "*.a.test Other"),
            (r"[^.]+\.a\.test\.$", "*.a.test Other"),
            (r"^a\.test\.$", "a.test Other"),
            (".*", ". *. Other"),
            (r"(.*)\.a\.test", "*.a.test Labels loose"),
            (r"(.*).a.test.$", "*.a.test Labels loose"),
            (r"^a.test\.$", "a.test Other loose"),
            (r"a\.test\.$", "a.test *.a.test Other loose"),
            (r"^([^.]+)\.a\.test\.$", "*.a.test Labels narrow"),
        ] {
            let pattern = Pattern::parse(regex).unwrap();
            let mut got: Vec<_> = pattern.names().iter().map(Names::to_string).collect();
            got.push(format!("{:?}", pattern.group));
            got.extend(pattern.is_loose.then(|| "loose".to_owned()));
            got.extend(pattern.is_narrow.then(|| "narrow".to_owned()));
            assert_eq!(got.join(" "), want, "{regex}");
        }
    }

    #[test]
    fn others_are_not_and_neither_is_one_that_never_matches() {
        for regex in [
            r"(.*)-dev\.a\.test\.$",
            r"(.*)\.(a|b)\.test\.$",
            r"(.*)\.(.*)\.a\.test\.$",
            r"^(.*)\.a\.test$",
            r"^(.*)\.A\.test\.$",
            r"^\.a\.test\.$",
            "",
        ] {
            assert_eq!(Pattern::parse(regex), None, "{regex}");
        }
    }
}
