//! What `preflight` prints.

use std::fmt;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::policies::Agent;
use crate::objects::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Level {
    Found,
    /// What the install would change, or what the operator has to do.
    Change,
    Unchecked,
    Warning,
    /// Pods would lose names or DNS, or gain DNS that a policy denies them.
    Harm,
}

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    pub level: Level,
    pub topic: &'static str,
    pub text: String,
}

#[derive(Serialize)]
pub(super) struct Report {
    /// The chart's.
    pub values: Value,
    pub findings: Vec<Finding>,
    /// Where the agents would best listen, if network policies allowed it.
    #[serde(skip)]
    pub wanted: Option<Agent>,
}

impl Report {
    pub(super) fn new() -> Self {
        Self {
            values: json!({}),
            findings: Vec::new(),
            wanted: None,
        }
    }

    pub(super) fn say(&mut self, level: Level, topic: &'static str, text: impl Into<String>) {
        let text = text.into();
        self.findings.push(Finding { level, topic, text });
    }

    /// What was read. If it could not be, that becomes a finding.
    pub(super) fn checked<'a, T>(
        &mut self,
        topic: &'static str,
        read: &'a Result<T, String>,
    ) -> Option<&'a T> {
        if let Err(cause) = read {
            self.say(Level::Unchecked, topic, format!("could not check: {cause}"));
        }
        read.as_ref().ok()
    }

    pub(super) fn count(&self, level: Level) -> usize {
        let findings = self.findings.iter();
        findings.filter(|finding| finding.level == level).count()
    }

    pub(super) fn values_file(&self) -> Result<String> {
        let warning = match self.count(Level::Harm) {
            0 => "",
            _ => "# DO NOT INSTALL YET: preflight has found harm. Fix that, and run it again.\n",
        };
        let values = serde_saphyr::to_string(&self.values)?;
        Ok(format!("# From `nodens preflight`.\n{warning}{values}"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { level, topic, text } in &self.findings {
            let level = match level {
                Level::Found => "found",
                Level::Change => "change",
                Level::Unchecked => "unchecked",
                Level::Warning => "WARNING",
                Level::Harm => "HARM",
            };
            writeln!(f, "{level:9} {topic}: {}", printable(text))?;
        }
        let verdict = match (self.count(Level::Harm), self.count(Level::Unchecked)) {
            (0, 0) => "No harm found.",
            (0, _) => "Harm cannot be ruled out, since not everything could be checked.",
            _ => "Installing would do harm. Fix what is marked HARM, and run this again.",
        };
        writeln!(f, "\n{verdict}")
    }
}
