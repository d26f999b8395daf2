//! One manifest: its kind, and what to say if it cannot be read.

use std::fmt;

use nodens_zone::{Kind, Object};

use super::tree::Tree;
use crate::kinds::{BadManifest, Schema};

/// What is wrong with a manifest, and where.
#[derive(Debug)]
pub(super) struct Fault {
    /// Keys and indices, from the top of the document.
    pub path: Vec<String>,
    /// The text to look for beneath the path.
    pub value: Option<String>,
    message: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

pub(super) struct Manifest<'a> {
    pub tree: Tree,
    pub at: &'a [String],
}

impl Manifest<'_> {
    pub(super) fn namespace(&self) -> Option<&str> {
        self.tree.value["metadata"]["namespace"].as_str()
    }

    /// `None` for another kind, such as Knative's Service.
    pub(super) fn kind(&self) -> Result<Option<Kind>, Fault> {
        if let Some(path @ [key]) = self.tree.conflict.as_deref() {
            return Err(self.fault(
                path,
                format_args!("{key} stands twice; is a `---` missing between two objects?"),
            ));
        }
        let text = |key: &str| self.tree.value[key].as_str().unwrap_or_default();
        // Passing over a slip of the keyboard as another kind would lose the object without a word.
        let name = text("kind").trim();
        if !name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        {
            return Err(self.fault(
                &["kind".to_owned()],
                format_args!("kind {:?} has more than letters and digits", text("kind")),
            ));
        }
        if let Some((group, _version)) = text("apiVersion").split_once('/')
            && !is_known_group(group)
        {
            return Ok(None);
        }
        Ok(Kind::ALL
            .into_iter()
            .find(|kind| kind.to_string().eq_ignore_ascii_case(name)))
    }

    /// A file of Helm values has no kind either, but no name.
    pub(super) fn lacks_kind(&self) -> bool {
        self.tree.value["kind"].is_null() && !self.tree.value["metadata"]["name"].is_null()
    }

    pub(super) fn fault(&self, path: &[String], cause: impl fmt::Display) -> Fault {
        let value = &self.tree.value;
        let kind = value["kind"].as_str().unwrap_or("the object");
        let subject = match value["metadata"]["name"].as_str() {
            Some(name) => format!("{kind} {name}"),
            None => kind.to_owned(),
        };
        Fault {
            path: [self.at, path].concat(),
            value: None,
            message: format!("{}: {cause}", subject.escape_debug()),
        }
    }

    pub(super) fn read(&self, kind: Kind) -> Result<Object, Fault> {
        if let Some(path) = &self.tree.conflict {
            return Err(self.fault(
                path,
                format_args!("{} stands twice, with different values", path.join(".")),
            ));
        }
        let read = (Schema::of(kind).from_manifest)(&self.tree.value);
        read.map_err(|bad| match bad {
            BadManifest::Shape(error) => {
                let steps = error.path().iter().map(ToString::to_string);
                // An index prints as `[0]`.
                let path: Vec<_> = steps
                    .map(|step| step.trim_matches(['[', ']']).to_owned())
                    .collect();
                self.fault(&path, &error)
            }
            BadManifest::Object(bad) => Fault {
                value: Some(bad.text().to_owned()),
                ..self.fault(&[], bad)
            },
        })
    }
}

fn is_known_group(group: &str) -> bool {
    Kind::ALL.into_iter().any(|kind| {
        let known = match Schema::of(kind).collection.group {
            "" => "core",
            named => named,
        };
        known.eq_ignore_ascii_case(group)
    })
}
