//! What a setting is, and the macro that declares a group of them.
//!
//! A flag and a key of the file both give text. Each source becomes a [`Layer`] of such texts, and
//! the layers are applied to the defaults in turn.

use std::collections::BTreeMap;

use anyhow::Result;

/// What one source sets: for each key, the values as they were typed.
pub(crate) type Layer = BTreeMap<&'static str, Vec<String>>;

/// One value of a setting.
pub(crate) trait Value: Sized {
    /// The words to choose from, if it is one of a few.
    const WORDS: &[&str] = &[];
    /// In a file, a relative path starts at the file's folder.
    const IS_PATH: bool = false;
    /// Otherwise, commas separate the values of a list.
    const MAY_HOLD_COMMAS: bool = false;

    fn parse(text: &str) -> Result<Self, String>;
}

/// A setting's type: a [`Value`], an optional one, or a list.
pub(crate) trait Field: Sized {
    type Item: Value;
    const IS_LIST: bool = false;

    fn parse_all(texts: &[impl AsRef<str>]) -> Result<Self, String>;
}

impl<T: Value> Field for T {
    type Item = T;

    fn parse_all(texts: &[impl AsRef<str>]) -> Result<Self, String> {
        T::parse(texts.first().ok_or("it needs a value")?.as_ref())
    }
}

impl<T: Value> Field for Option<T> {
    type Item = T;

    fn parse_all(texts: &[impl AsRef<str>]) -> Result<Self, String> {
        texts
            .first()
            .map(|text| T::parse(text.as_ref()))
            .transpose()
    }
}

impl<T: Value> Field for Vec<T> {
    type Item = T;
    const IS_LIST: bool = true;

    fn parse_all(texts: &[impl AsRef<str>]) -> Result<Self, String> {
        texts.iter().map(|text| T::parse(text.as_ref())).collect()
    }
}

/// What the flags, the file's reader and the docs need to know of a setting.
pub(crate) struct Setting {
    /// The flag without its dashes, such as `max-ttl`.
    pub key: String,
    pub help: &'static str,
    pub value_name: &'static str,
    pub default: Option<&'static str>,
    pub words: &'static [&'static str],
    pub is_list: bool,
    pub is_path: bool,
    pub splits_at_commas: bool,
    /// Says what is wrong with one value.
    pub check: fn(&str) -> Result<(), String>,
}

impl Setting {
    pub(crate) fn new<F: Field>(
        field: &str,
        help: &'static str,
        value_name: &'static str,
        default: Option<&'static str>,
    ) -> Self {
        Self {
            key: field.replace('_', "-"),
            help: help.trim(),
            value_name,
            default,
            words: F::Item::WORDS,
            is_list: F::IS_LIST,
            is_path: F::Item::IS_PATH,
            splits_at_commas: F::IS_LIST && !F::Item::MAY_HOLD_COMMAS,
            check: |text| F::Item::parse(text).map(drop),
        }
    }
}

/// Declares a struct whose fields are settings, each as `name: Type, "VALUE NAME", default "text";`.
/// A field's comment is its help.
macro_rules! settings {
    (
        $(#[$about:meta])*
        struct $group:ident {
            $($(#[doc = $help:literal])+ $field:ident: $type:ty, $value_name:literal $(, default $default:literal)?;)+
        }
    ) => {
        $(#[$about])*
        #[derive(Clone, Debug)]
        pub(crate) struct $group {
            $(pub $field: $type,)+
        }

        impl Default for $group {
            fn default() -> Self {
                Self {
                    $($field: Field::parse_all(&[$($default)?] as &[&str]).expect("the default is valid"),)+
                }
            }
        }

        impl $group {
            pub(crate) fn declarations() -> &'static [Setting] {
                static ALL: std::sync::LazyLock<Vec<Setting>> = std::sync::LazyLock::new(|| {
                    vec![$(Setting::new::<$type>(
                        stringify!($field),
                        concat!($($help),+),
                        $value_name,
                        None$(.or(Some($default)))?,
                    ),)+]
                });
                &ALL
            }

            /// Takes the keys of `layer` that belong to this group.
            pub(crate) fn apply(&mut self, layer: &Layer) -> anyhow::Result<()> {
                for (key, texts) in layer {
                    let fault = |cause| anyhow::anyhow!("{key}: {cause}");
                    match key.replace('-', "_").as_str() {
                        $(stringify!($field) => self.$field = Field::parse_all(texts).map_err(fault)?,)+
                        _ => {}
                    }
                }
                Ok(())
            }
        }
    };
}

pub(crate) use settings;
