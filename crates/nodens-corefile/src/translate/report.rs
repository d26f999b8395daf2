//! The result of a translation.

use std::collections::HashSet;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::caddyfile::Line;

pub type Settings = Map<String, Value>;

#[derive(Default, Serialize)]
pub struct Translation {
    pub settings: Settings,
    /// Each directive that the settings do not match exactly.
    pub bypassed: Vec<Bypassed>,
    /// What the operator should know about directives that they do match.
    pub notes: Vec<Remark>,
    #[serde(skip)]
    seen: HashSet<Remark>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Remark {
    /// `None` for the Corefile itself.
    pub file: Option<String>,
    pub line: usize,
    pub directive: String,
    pub why: &'static str,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Bypassed {
    #[serde(flatten)]
    pub remark: Remark,
    /// The settings do what the directive is there for, but not for every name.
    pub minor: bool,
}

impl Translation {
    /// Those that are [minor](Bypassed::minor), or those that are not.
    pub fn reported(&self, minor: bool) -> impl Iterator<Item = &Remark> {
        let entries = self.bypassed.iter().filter(move |it| it.minor == minor);
        entries.map(|entry| &entry.remark)
    }

    pub(super) fn set(&mut self, section: &str, key: String, value: Value) {
        let section = self.settings.entry(section).or_insert(Map::new().into());
        section[key] = value;
    }

    pub(super) fn bypass(&mut self, line: &Line, why: &'static str) {
        let (remark, minor) = (self.remark(line, why), false);
        (self.bypassed).extend(remark.map(|remark| Bypassed { remark, minor }));
    }

    pub(super) fn differ(&mut self, line: &Line, why: &'static str) {
        let (remark, minor) = (self.remark(line, why), true);
        (self.bypassed).extend(remark.map(|remark| Bypassed { remark, minor }));
    }

    pub(super) fn note(&mut self, line: &Line, why: &'static str) {
        let remark = self.remark(line, why);
        self.notes.extend(remark);
    }

    /// `None` if it has been made before.
    fn remark(&mut self, line: &Line, why: &'static str) -> Option<Remark> {
        let remark = Remark {
            file: line.file.as_deref().map(str::to_owned),
            line: line.number,
            directive: line.text.to_string(),
            why,
        };
        self.seen.insert(remark.clone()).then_some(remark)
    }

    pub(super) fn finish(mut self) -> Self {
        self.bypassed.sort();
        self.notes.sort();
        let asks_coredns = |route: &Value| route["upstream"][0] == "cluster-dns";
        let all = Value::from(std::mem::take(&mut self.settings));
        let mut routes = all["routes"].as_object().into_iter().flat_map(Map::values);
        let needs_address = asks_coredns(&all)
            || routes.any(asks_coredns)
            || all["fallthrough"] == "on"
            || all["pod-records"] == "verified";
        if let Value::Object(settings) = all {
            self.settings = settings;
        }
        if needs_address {
            let service = "kube-system/kube-dns".into();
            (self.settings).insert("cluster-dns-service".to_owned(), service);
        }
        self
    }
}
