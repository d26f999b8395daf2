//! The labels of Namespaces and Services, and the selectors that choose among them.

use std::fmt;
use std::hash::BuildHasher as _;
use std::str::FromStr;
use std::sync::LazyLock;

use foldhash::quality::RandomState;

/// Only hashes of keys and values are kept, since every node holds every Service's labels.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelSet(Box<[(Hash, Hash)]>);

/// Two are equal if the values are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LabelValue(Hash);

type Hash = u64;

/// Keyed at random, so that no tenant can choose a value that passes for another's.
fn hash(text: &str) -> Hash {
    static STATE: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    STATE.hash_one(text)
}

impl LabelSet {
    pub fn new<'a>(labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let hashes = labels
            .into_iter()
            .map(|(key, value)| (hash(key), hash(value)));
        let mut hashes: Vec<_> = hashes.collect();
        hashes.sort_unstable();
        Self(hashes.as_slice().into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<LabelValue> {
        self.value(hash(key)).map(LabelValue)
    }

    fn value(&self, key: Hash) -> Option<Hash> {
        let at = self.0.binary_search_by_key(&key, |&(key, _)| key).ok()?;
        Some(self.0[at].1)
    }
}

/// As `kubectl get -l` takes it: `tier=web,env in (qa, prod),!legacy`. The default selects all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Requirement {
    text: String,
    key: Hash,
    /// Empty where any value will do.
    values: Vec<Hash>,
    is_negated: bool,
}

/// The API gives every Namespace this label, with its name. A manifest need not have it.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

impl Selector {
    /// What all of `selectors` select.
    pub fn all_of(selectors: &[Self]) -> Self {
        Self(
            selectors
                .iter()
                .flat_map(|selector| selector.0.clone())
                .collect(),
        )
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &LabelSet) -> bool {
        self.0
            .iter()
            .all(|requirement| requirement.holds(labels.value(requirement.key)))
    }

    pub fn matches_namespace(&self, name: &str, labels: &LabelSet) -> bool {
        let name_label = hash(NAME_LABEL);
        self.0.iter().all(|requirement| {
            let implied = (requirement.key == name_label).then(|| hash(name));
            requirement.holds(implied.or_else(|| labels.value(requirement.key)))
        })
    }
}

impl Requirement {
    fn holds(&self, value: Option<Hash>) -> bool {
        let is_listed = |value| self.values.is_empty() || self.values.contains(&value);
        value.is_some_and(is_listed) != self.is_negated
    }

    fn parse(text: &str) -> Option<Self> {
        let (key, values, is_negated) = if let Some((front, list)) = text.split_once('(') {
            let (key, operator) = front.trim().split_once(char::is_whitespace)?;
            let is_negated = match operator.trim().to_ascii_lowercase().as_str() {
                "in" => false,
                "notin" => true,
                _ => return None,
            };
            (
                key,
                list.strip_suffix(')')?.split(',').collect(),
                is_negated,
            )
        } else if let Some((key, value)) = text.split_once("!=") {
            (key, vec![value], true)
        } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
            (key, vec![value], false)
        } else if let Some(key) = text.strip_prefix('!') {
            (key, Vec::new(), true)
        } else {
            (text, Vec::new(), false)
        };
        let is_plain = |text: &str, others: &[u8]| {
            (text.bytes()).all(|byte| byte.is_ascii_alphanumeric() || others.contains(&byte))
        };
        let key = key.trim();
        let values = values.into_iter().map(str::trim);
        let is_valid = !key.is_empty()
            && is_plain(key, b"-_./")
            && values.clone().all(|value| is_plain(value, b"-_."));
        is_valid.then(|| Self {
            text: text.to_owned(),
            key: hash(key),
            values: values.map(hash).collect(),
            is_negated,
        })
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_list = false;
        let parts = text.split(|character| {
            in_list = character == '(' || in_list && character != ')';
            character == ',' && !in_list
        });
        let requirements = parts.map(str::trim).map(|part| {
            Requirement::parse(part).ok_or_else(|| {
                format!(
                    "{part:?} is not a label selector, such as tier=web, env in (qa, prod) or !legacy"
                )
            })
        });
        requirements.collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts: Vec<_> = self
            .0
            .iter()
            .map(|requirement| requirement.text.as_str())
            .collect();
        f.write_str(&texts.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_means_what_it_does_to_kubectl() {
        let labels = LabelSet::new([("tier", "web"), ("a.example/env", "qa"), ("blank", "")]);
        for (text, expected) in [
            ("tier=web", true),
            (" tier == web ", true),
            ("tier=Web", false),
            ("tier!=web", false),
            ("absent!=web", true),
            ("tier", true),
            ("!tier", false),
            ("!absent", true),
            ("blank=", true),
            ("absent=", false),
            ("a.example/env in (prod, qa),tier", true),
            ("a.example/env in(prod),tier", false),
            ("tier notin (web,db)", false),
            ("absent notin (web)", true),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector.matches(&labels), expected, "{text}");
        }
        for text in ["", "a,", "a b", "a: b", "a in b", "a in (b", "=b", "a=b=c"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_namespace_has_its_name_as_a_label() {
        let selector: Selector = format!("{NAME_LABEL}=shop").parse().unwrap();
        assert!(selector.matches_namespace("shop", &LabelSet::default()));
        assert!(!selector.matches_namespace("blog", &LabelSet::default()));
    }
}
