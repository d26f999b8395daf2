//! The result of a translation, and how it is printed.

use std::fmt;

use serde::Serialize;
use serde_json::{Map, Value};

use super::files::Mount;

pub type Settings = Map<String, Value>;

#[derive(Serialize)]
pub struct Translation {
    pub settings: Settings,
    /// Each directive that the settings do not match exactly.
    pub bypassed: Vec<Bypassed>,
    /// What the operator should know about directives that they do match.
    pub notes: Vec<Remark>,
    /// Each hosts file that is left in its ConfigMap, and so is not in the settings.
    #[serde(skip)]
    pub mounts: Vec<Mount>,
    /// The cluster domain that the settings were made for. They are wrong for an agent with any
    /// other. `None` if the Corefile serves no cluster domain.
    #[serde(skip)]
    pub domain: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Remark {
    /// `None` for the Corefile itself.
    pub(crate) file: Option<String>,
    pub(crate) line: usize,
    pub directive: String,
    pub why: String,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Bypassed {
    #[serde(flatten)]
    pub remark: Remark,
    /// The settings do what the directive is there for, and differ at its edges.
    pub minor: bool,
}

/// Why a Corefile cannot be translated at all.
#[derive(Debug, PartialEq, Eq)]
pub struct Fault {
    line: usize,
    cause: String,
}

impl Fault {
    pub(crate) fn new(line: usize, cause: impl Into<String>) -> Self {
        let cause = cause.into();
        Self { line, cause }
    }
}

impl Translation {
    /// What the Corefile has that changes answers, and that nodens does only if it is told to.
    pub fn rules(&self) -> Vec<&'static str> {
        let routes = self.settings.get("routes").and_then(Value::as_object);
        let routes = || routes.into_iter().flat_map(Map::values);
        let has = |keys: &[&str]| keys.iter().any(|&key| self.settings.contains_key(key));
        let in_a_route = |key| has(&[key]) || routes().any(|route| !route[key].is_null());
        let rules = [
            (has(&["upstream"]), "upstreams"),
            (
                routes().any(|route| route["upstream"].is_array()),
                "stub domains",
            ),
            (
                routes().any(|route| route["upstream"].is_string()),
                "blocked zones",
            ),
            (in_a_route("aaaa") || in_a_route("dns64"), "rules for AAAA"),
            (has(&["hosts"]) || !self.mounts.is_empty(), "hosts"),
            (has(&["aliases"]), "rewrites"),
            (has(&["allow"]), "access list"),
            (has(&["cluster-domain"]), "cluster domain"),
            (has(&["external-domain", "multicluster"]), "further domains"),
            (has(&CLUSTER_OPTIONS), "options for cluster names"),
        ];
        let present = rules.into_iter().filter(|&(is_there, _)| is_there);
        present.map(|(_, name)| name).collect()
    }

    /// Those that are [minor](Bypassed::minor), or those that are not.
    pub fn reported(&self, minor: bool) -> impl Iterator<Item = &Remark> {
        let entries = self
            .bypassed
            .iter()
            .filter(move |entry| entry.minor == minor);
        entries.map(|entry| &entry.remark)
    }
}

/// The settings that change which cluster names exist.
pub const CLUSTER_OPTIONS: [&str; 7] = [
    "namespaces",
    "namespace-labels",
    "service-labels",
    "empty-services",
    "pod-records",
    "fallthrough",
    "zonal",
];

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.cause)
    }
}

/// A settings file, with all else as its comments.
impl fmt::Display for Translation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rules = self.rules();
        if !rules.is_empty() {
            writeln!(
                f,
                "# The Corefile's {} would be BYPASSED until nodens has the settings below.",
                rules.join(", ")
            )?;
        }
        if self.bypassed.is_empty() && rules.is_empty() {
            writeln!(f, "# Nothing in the Corefile would be bypassed.")?;
        } else if self.bypassed.is_empty() {
            writeln!(f, "# Each of its directives has an equivalent.")?;
        }
        let heading = "These have no equivalent, and would be BYPASSED";
        if write_list(f, heading, self.reported(false))? {
            writeln!(
                f,
                "# To keep them, route their zones to cluster-dns, and turn on fallthrough for cluster names."
            )?;
        }
        write_list(f, "These would differ in part", self.reported(true))?;
        write_list(f, "Notes", self.notes.iter())?;
        writeln!(
            f,
            "# The equivalent settings:\n{}",
            serde_saphyr::to_string(&self.settings).map_err(|_| fmt::Error)?
        )
    }
}

/// Returns whether there was anything to write.
fn write_list<'a>(
    f: &mut fmt::Formatter<'_>,
    heading: &str,
    remarks: impl Iterator<Item = &'a Remark>,
) -> Result<bool, fmt::Error> {
    let mut is_first = true;
    for remark in remarks {
        if std::mem::take(&mut is_first) {
            writeln!(f, "# {heading}:")?;
        }
        let file = remark.file.as_ref().map(|file| format!("{file}, "));
        let file = file.unwrap_or_default();
        writeln!(f, "#   {file}line {}: {}", remark.line, remark.directive)?;
        writeln!(f, "#     {}", remark.why)?;
    }
    Ok(!is_first)
}
