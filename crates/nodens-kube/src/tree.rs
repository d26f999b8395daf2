//! One manifest as it was written, and the rules by which serde reads it into a struct.
//!
//! `serde_json::Value` cannot do this job, because people write manifests by hand. A key may have
//! any letter case, a key whose value is null counts as absent, and a key may stand twice. That is
//! an error only if nodens reads the key and the two values differ.

use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{
    Deserialize, Deserializer, Error as _, IntoDeserializer, MapAccess, SeqAccess, Visitor,
};
use serde_json::{Error, Value};

use crate::proto::MEANINGFUL_KEYS;

#[derive(PartialEq)]
pub(crate) enum Tree {
    Scalar(Value),
    List(Vec<Self>),
    /// In the file's order, with any repeated keys.
    Mapping(Vec<(String, Self)>),
    /// What [`Self::get`] gives for a key that stands twice with different values.
    Conflict,
}

static NULL: Tree = Tree::Scalar(Value::Null);
static CONFLICT: Tree = Tree::Conflict;

impl Tree {
    /// The value of `key` in any letter case, or null.
    pub(crate) fn get(&self, key: &str) -> &Self {
        let entries = self.entries().iter();
        let mut values = entries.filter(|(found, _)| found.eq_ignore_ascii_case(key));
        match values.next() {
            None => &NULL,
            Some((_, first)) if values.all(|(_, value)| value == first) => first,
            Some(_) => &CONFLICT,
        }
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        match self {
            Self::Scalar(value) => value.as_str(),
            _ => None,
        }
    }

    pub(crate) fn is_null(&self) -> bool {
        *self == NULL
    }

    fn entries(&self) -> &[(String, Self)] {
        match self {
            Self::Mapping(entries) => entries,
            _ => &[],
        }
    }

    /// The entries for those of `keys` that have a value, with each key spelled as in `keys`.
    fn select<'a>(&'a self, keys: &'a [&'a str]) -> impl Iterator<Item = (&'a str, &'a Self)> {
        let entries = keys.iter().map(|&key| (key, self.get(key)));
        entries.filter(|(_, value)| !value.is_null())
    }
}

/// From a tree into a struct.
impl<'de> Deserializer<'de> for &'de Tree {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Tree::Scalar(value) => value.deserialize_any(visitor),
            Tree::List(items) => visitor.visit_seq(SeqDeserializer::new(items.iter())),
            // Labels or annotations. Their keys are the user's own, but for a few.
            Tree::Mapping(entries) => {
                let entries = entries.iter().map(|(key, value)| (key.as_str(), value));
                let others = entries.filter(|(key, _)| {
                    let mut meaningful = MEANINGFUL_KEYS.iter();
                    !meaningful.any(|known| known.eq_ignore_ascii_case(key))
                });
                let entries = others.chain(self.select(&MEANINGFUL_KEYS));
                visitor.visit_map(MapDeserializer::new(entries))
            }
            Tree::Conflict => Err(Error::custom("it stands twice, with different values")),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self {
            Tree::Mapping(_) => visitor.visit_map(MapDeserializer::new(self.select(fields))),
            Tree::Conflict => self.deserialize_any(visitor),
            Tree::Scalar(_) | Tree::List(_) => Err(Error::custom("it is not a mapping")),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        // `select` has left out the nulls.
        visitor.visit_some(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, Error> for &'de Tree {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// From YAML or JSON into a tree.
impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TreeVisitor)
    }
}

/// The next key of a mapping, as text. In YAML a key may be a number, or any other value.
pub(crate) fn next_key<'de, A: MapAccess<'de>>(map: &mut A) -> Result<Option<String>, A::Error> {
    Ok(map.next_key()?.map(|key| match key {
        Tree::Scalar(Value::String(text)) => text,
        Tree::Scalar(other) => other.to_string(),
        _ => String::new(),
    }))
}

struct TreeVisitor;

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Tree::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Tree, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element()? {
            items.push(item);
        }
        Ok(Tree::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Tree, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = next_key(&mut map)? {
            entries.push((key, map.next_value()?));
        }
        Ok(Tree::Mapping(entries))
    }
}
