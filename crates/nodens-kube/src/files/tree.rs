//! Reading one manifest into a tree that has only the fields DNS needs.

use std::fmt;
use std::sync::LazyLock;

use nodens_zone::Kind;
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_json::{Map, Value, json};

use crate::kinds::Schema;

/// The keys that are read whatever the kind.
const COMMON_KEYS: &[&str] = &[
    "apiVersion",
    "kind",
    "items",
    "metadata",
    "name",
    "namespace",
];

/// Every key that is read, at any depth. An object's kind may come after its other keys.
fn known_keys() -> impl Iterator<Item = &'static str> {
    let of_kinds = Kind::ALL
        .into_iter()
        .flat_map(|kind| Schema::of(kind).manifest_keys);
    COMMON_KEYS.iter().chain(of_kinds).copied()
}

/// The proper spelling of a key that is read. Other letter case means the same.
fn known(text: &str) -> Option<&'static str> {
    static KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| known_keys().collect());
    let mut keys = KEYS.iter().copied();
    keys.find(|key| key.len() == text.len() && key.eq_ignore_ascii_case(text))
}

/// A key of a mapping, in its proper spelling if it is one that is read.
#[derive(Clone, Copy)]
pub(super) struct Key(pub Option<&'static str>);

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Tree { value, .. } = deserializer.deserialize_any(Tree::default())?;
        let text = value.as_str().unwrap_or_default();
        Ok(Self(known(text)))
    }
}

#[derive(Default)]
pub(super) struct Tree {
    pub value: Value,
    /// The way to a key that stands twice with different values.
    pub conflict: Option<Vec<String>>,
    /// Whether it is a mapping with some key, read or not.
    has_entries: bool,
    /// Whether its keys are labels, all of which are read.
    is_labels: bool,
}

impl Tree {
    pub(super) fn leaf(value: impl Into<Value>) -> Self {
        Self {
            value: value.into(),
            ..Self::default()
        }
    }

    pub(super) fn mapping() -> Self {
        Self {
            value: Map::new().into(),
            ..Self::default()
        }
    }

    /// Reads the value of `key` into this mapping.
    pub(super) fn read_entry<'de, A: MapAccess<'de>>(
        &mut self,
        key: Key,
        map: &mut A,
    ) -> Result<(), A::Error> {
        self.has_entries = true;
        let Key(Some(key)) = key else {
            return map.next_value::<IgnoredAny>().map(drop);
        };
        let child = map.next_value_seed(Self {
            is_labels: key == "labels",
            ..Self::default()
        })?;
        // Its keys are the user's own, and only whether there is one counts.
        if key == "selector" {
            self.value[key] = child.has_entries.then(|| json!({"any": ""})).into();
        } else {
            self.insert(key, child);
        }
        Ok(())
    }

    /// A label that nodens gives no meaning of its own is never a fault.
    fn read_label(&mut self, key: &Value, child: Self) {
        let text = |value: &Value| match value {
            Value::String(text) => Some(text.clone()),
            Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
            Value::Null | Value::Array(_) | Value::Object(_) => None,
        };
        let Some(key) = text(key) else { return };
        match known(&key).filter(|key| key.contains('/')) {
            Some(known) => self.insert(known, child),
            None => {
                if let Some(value) = text(&child.value) {
                    self.value[key] = value.into();
                }
            }
        }
    }

    fn insert(&mut self, key: &str, mut child: Self) {
        if self
            .value
            .get(key)
            .is_some_and(|earlier| *earlier != child.value)
        {
            child.conflict = Some(Vec::new());
        }
        self.value[key] = self.adopt(&key, child);
    }

    fn adopt(&mut self, step: &impl ToString, child: Self) -> Value {
        // One nearer the top says more, such as that a `---` is missing.
        let held_depth = self.conflict.as_ref().map_or(usize::MAX, Vec::len);
        if let Some(mut path) = child.conflict
            && path.len() + 1 < held_depth
        {
            path.insert(0, step.to_string());
            self.conflict = Some(path);
        }
        child.value
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Tree::default())
    }
}

impl<'de> DeserializeSeed<'de> for Tree {
    type Value = Self;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Tree {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self, E> {
        Ok(Self::leaf(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self, E> {
        Ok(Self::leaf(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self, E> {
        Ok(Self::leaf(value))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self, E> {
        Ok(Self::leaf(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Self, E> {
        Ok(Self::leaf(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        let mut values = Vec::new();
        while let Some(item) = items.next_element()? {
            values.push(self.adopt(&values.len(), item));
        }
        Ok(Self {
            value: values.into(),
            ..self
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let mut tree = Self::mapping();
        if self.is_labels {
            while let Some((key, child)) = map.next_entry::<Self, Self>()? {
                tree.read_label(&key.value, child);
            }
            return Ok(tree);
        }
        while let Some(key) = map.next_key()? {
            tree.read_entry(key, &mut map)?;
        }
        Ok(tree)
    }
}
