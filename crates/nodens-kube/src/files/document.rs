//! One document of a file: an object, or a list whose items are converted as they are read.

use std::collections::HashSet;
use std::fmt;

use nodens_zone::{Kind, LabelSet, Object};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use super::manifest::{Fault, Manifest};
use crate::tree::{self, Tree};

/// An empty document is read as `None::<Document>`.
pub(super) struct Document(pub Result<Vec<Object>, Fault>);

#[derive(Default)]
struct Items {
    objects: Vec<Object>,
    namespaces: HashSet<String>,
    fault: Option<Fault>,
    /// Items without a kind, read as each kind in turn: in a `ServiceList` with sorted keys, the
    /// kind comes after them.
    undecided: Vec<(Kind, Result<Object, Fault>)>,
    /// The error for the first such item, in case the list does not say their kind either.
    kindless: Option<Fault>,
}

impl Items {
    /// `path` leads from the top of the document to the item.
    fn add(&mut self, tree: &Tree, path: &[String]) {
        let manifest = Manifest { tree, path };
        // A namespace exists if any object is in it.
        self.namespaces
            .extend(manifest.namespace().map(str::to_ascii_lowercase));
        if self.fault.is_some() {
            return;
        }
        // A list within a list.
        if let Tree::List(items) = tree.get("items") {
            for (number, item) in items.iter().enumerate() {
                self.add(
                    item,
                    &[path, &["items".to_owned(), number.to_string()]].concat(),
                );
            }
        }
        match manifest.kind() {
            Err(fault) => self.fault = Some(fault),
            Ok(Some(kind)) => self.take(manifest.read(kind)),
            Ok(None) if manifest.lacks_kind() => {
                self.kindless
                    .get_or_insert_with(|| manifest.fault(&[], "it has no kind"));
                let readings = Kind::ALL.map(|kind| (kind, manifest.read(kind)));
                self.undecided.extend(readings);
            }
            Ok(None) => {}
        }
    }

    fn take(&mut self, outcome: Result<Object, Fault>) {
        match outcome {
            Ok(object) => {
                if object.kind() != Kind::Namespace {
                    self.namespaces.insert(object.id().namespace().to_owned());
                }
                self.objects.push(object);
            }
            Err(fault) => {
                self.fault.get_or_insert(fault);
            }
        }
    }

    /// `list` is the document's kind, if it has one.
    fn finish(mut self, list: Option<&str>) -> Document {
        match list.map(str::to_ascii_lowercase).as_deref() {
            None | Some("list") => self.fault = self.fault.or(self.kindless.take()),
            Some(list) => {
                let is_of = |kind: &Kind| list.eq_ignore_ascii_case(&format!("{kind}List"));
                let listed = Kind::ALL.into_iter().find(is_of);
                for (kind, reading) in std::mem::take(&mut self.undecided) {
                    if Some(kind) == listed {
                        self.take(reading);
                    }
                }
            }
        }
        let namespaces = self
            .namespaces
            .iter()
            .filter_map(|name| Object::namespace(name, LabelSet::default()).ok());
        self.objects.extend(namespaces);
        Document(self.fault.map_or(Ok(self.objects), Err))
    }

    fn read<'de, A: SeqAccess<'de>>(
        &mut self,
        mut items: A,
        key: Option<&str>,
    ) -> Result<(), A::Error> {
        let mut number = 0_usize;
        while let Some(tree) = items.next_element()? {
            let mut path = Vec::from_iter(key.map(str::to_owned));
            path.push(number.to_string());
            self.add(&tree, &path);
            number += 1;
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Items::default())
    }
}

impl<'de> Visitor<'de> for Items {
    type Value = Document;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object, or a list of them")
    }

    fn visit_str<E>(self, text: &str) -> Result<Document, E> {
        Ok(Document(Err(Fault::not_an_object(text))))
    }

    /// What `jq .items` gives.
    fn visit_seq<A: SeqAccess<'de>>(mut self, items: A) -> Result<Document, A::Error> {
        self.read(items, None)?;
        Ok(self.finish(None))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Document, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = tree::next_key(&mut map)? {
            if key.eq_ignore_ascii_case("items") {
                map.next_value_seed(ItemsOf(&mut self))?;
            } else {
                entries.push((key, map.next_value()?));
            }
        }
        let tree = Tree::Mapping(entries);
        self.add(&tree, &[]);
        Ok(self.finish(tree.get("kind").as_str()))
    }
}

/// The value of a document's `items`.
struct ItemsOf<'a>(&'a mut Items);

impl<'de> serde::de::DeserializeSeed<'de> for ItemsOf<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ItemsOf<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("items to be a list")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<(), A::Error> {
        self.0.read(items, Some("items"))
    }
}
