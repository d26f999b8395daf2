//! Reading the few fields that a command needs from an API object's JSON. What is absent is empty.

use serde_json::Value;

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map_or(&[][..], Vec::as_slice).iter()
}

/// `namespace/name`.
pub(crate) fn full_name(object: &Value) -> String {
    let metadata = &object["metadata"];
    format!(
        "{}/{}",
        text(&metadata["namespace"]),
        text(&metadata["name"])
    )
}

/// The first few, and how many more there are.
pub(crate) fn some_of(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 5;
    let shown: Vec<_> = names.iter().take(SHOWN).map(AsRef::as_ref).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// For a terminal, which must not obey what someone has written into an object.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// The value of a key in the agents' settings, in any spelling that they accept.
pub(crate) fn setting<'a>(settings: &'a Value, key: &str) -> &'a Value {
    let bare = |key: &str| key.replace(['-', '_'], "").to_ascii_lowercase();
    let mut fields = settings.as_object().into_iter().flatten();
    let found = fields.find(|(own, _)| bare(own) == bare(key));
    found.map_or(&Value::Null, |(_, value)| value)
}
