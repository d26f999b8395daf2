//! One manifest: its kind, and what to say if it cannot be read.

use std::fmt;

use nodens_zone::{Kind, Object};

use crate::kinds::{self, BadManifest};
use crate::tree::Tree;

/// What is wrong with a manifest, and where.
#[derive(Debug)]
pub(super) struct Fault {
    /// Keys and indices, from the top of the document.
    pub path: Vec<String>,
    /// The text to look for beneath the path.
    pub value: Option<String>,
    message: String,
}

impl Fault {
    /// For a document that is only `text`, such as a tool's warning among its output.
    pub(super) fn not_an_object(text: &str) -> Self {
        let start: String = text.chars().take(60).collect();
        Self {
            path: Vec::new(),
            value: Some(text.to_owned()),
            message: format!("{start:?} is not a Kubernetes object, or a list of them"),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

pub(super) struct Manifest<'a> {
    pub tree: &'a Tree,
    /// The keys and indices that lead to it from the top of the document.
    pub path: &'a [String],
}

impl Manifest<'_> {
    pub(super) fn namespace(&self) -> Option<&str> {
        self.tree.get("metadata").get("namespace").as_str()
    }

    /// `None` for a kind that nodens does not read, such as Knative's Service.
    pub(super) fn kind(&self) -> Result<Option<Kind>, Fault> {
        for key in ["apiVersion", "kind", "metadata", "spec"] {
            if *self.tree.get(key) == Tree::Conflict {
                return Err(self.fault(
                    &[key.to_owned()],
                    format_args!("{key} stands twice; is a `---` missing between two objects?"),
                ));
            }
        }
        let text = |key| self.tree.get(key).as_str().unwrap_or_default();
        // If a typing mistake counted as another kind, the object would be skipped silently.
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

    /// Whether it is an object without a kind. A file of Helm values is not: it has no name either.
    pub(super) fn lacks_kind(&self) -> bool {
        self.tree.get("kind").is_null() && !self.tree.get("metadata").get("name").is_null()
    }

    pub(super) fn fault(&self, path: &[String], cause: impl fmt::Display) -> Fault {
        let kind = self.tree.get("kind").as_str().unwrap_or("the object");
        let subject = match self.tree.get("metadata").get("name").as_str() {
            Some(name) => format!("{kind} {name}"),
            None => kind.to_owned(),
        };
        Fault {
            path: [self.path, path].concat(),
            value: None,
            message: format!("{}: {cause}", subject.escape_debug()),
        }
    }

    pub(super) fn read(&self, kind: Kind) -> Result<Object, Fault> {
        let read = (kinds::schema(kind).from_manifest)(self.tree);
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
        let known = match kinds::schema(kind).collection.group {
            "" => "core",
            group => group,
        };
        known.eq_ignore_ascii_case(group)
    })
}
