//! DNS policies: which pods they select, and which names those pods may resolve.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::hash::{BuildHasher as _, Hash, Hasher};
use std::sync::Arc;

use foldhash::quality::FixedState;
use nodens_wire::Name;
use nodens_zone::{LabelValue, Pod, Selector, Zone, ZoneConfig};

use crate::name_map::NameMap;

#[derive(Debug, Default)]
pub struct Policy {
    pub name: String,
    pub namespaces: Selector,
    pub pods: Selector,
    pub cluster: ClusterNames,
    /// `None` allows all.
    pub outside: Option<AllowList>,
    pub is_audit: bool,
}

/// Whose names a pod sees.
#[derive(Debug, Default, PartialEq, Eq)]
pub enum ClusterNames {
    #[default]
    All,
    None,
    /// With those of its own namespace, and `kubernetes.default`.
    Some {
        same_label: Option<String>,
        namespaces: BTreeSet<Vec<u8>>,
    },
}

#[derive(Debug, Default)]
pub struct AllowList {
    exact: NameMap<()>,
    parents: NameMap<()>,
}

impl AllowList {
    pub fn add_exact(&mut self, name: &Name) {
        self.exact.entry(name.as_bytes(), ());
    }

    pub fn add_beneath(&mut self, parent: &Name) {
        self.parents.entry(parent.as_bytes(), ());
    }

    fn has(&self, name: &Name) -> bool {
        self.exact.get(name.as_bytes()).is_some()
            || !self.parents.is_empty()
                && name
                    .suffixes()
                    .skip(1)
                    .any(|it| self.parents.get(it).is_some())
    }
}

/// A policy, as it applies to the pods of one namespace.
#[derive(Clone, Debug)]
pub struct Restriction {
    pub policy: Arc<Policy>,
    /// Empty if the client is not known.
    namespace: Box<[u8]>,
    /// That namespace's value of the policy's `same-label`.
    label: Option<LabelValue>,
}

impl Restriction {
    fn new(policy: &Arc<Policy>, namespace: &[u8], zone: &Zone) -> Self {
        let label = match &policy.cluster {
            ClusterNames::Some {
                same_label: Some(key),
                ..
            } => zone.namespace_labels(namespace).and_then(|it| it.get(key)),
            _ => None,
        };
        Self {
            policy: Arc::clone(policy),
            namespace: namespace.into(),
            label,
        }
    }

    /// That depends on the name and on labels alone. So a namespace that does not exist is hidden too.
    pub fn hides(&self, name: &Name, zone: &Zone, config: &ZoneConfig) -> bool {
        let (same_label, namespaces) = match &self.policy.cluster {
            ClusterNames::All => return false,
            ClusterNames::None => return config.namespace_of(name).is_some(),
            ClusterNames::Some {
                same_label,
                namespaces,
            } => (same_label, namespaces),
        };
        let Some(namespace) = config.namespace_of(name) else {
            return false;
        };
        let is_alike = |key: &String| {
            self.label.is_some()
                && zone.namespace_labels(namespace).and_then(|it| it.get(key)) == self.label
        };
        !(*self.namespace == *namespace
            || namespaces.contains(namespace)
            || same_label.as_ref().is_some_and(is_alike)
            || namespace == b"default" && is_of_the_api_server(name, config))
    }

    pub fn forbids(&self, name: &Name) -> bool {
        (self.policy.outside.as_ref()).is_some_and(|allowed| !allowed.has(name))
    }
}

/// `kubernetes.default.svc`, a name beneath it, or `default.svc`, which must exist for those to.
fn is_of_the_api_server(name: &Name, config: &ZoneConfig) -> bool {
    let labels: Vec<_> = name.below(&config.domain).into_iter().flatten().collect();
    matches!(labels[..], [.., b"kubernetes", _, b"svc"] | [_, b"svc"])
}

/// The restrictions of a client, or of each pod that it could be.
#[derive(Clone, Debug)]
pub struct Scope {
    candidates: Vec<Vec<Restriction>>,
    /// Whether the client could be any pod at all.
    pub is_blind: bool,
    /// Clients with the same key get the same replies. `None` while it is not known who asks.
    pub key: Option<u64>,
}

/// Who has sent a query, as far as that is known.
#[derive(Clone, Copy)]
pub enum Candidate<'a> {
    Pod(&'a Pod),
    AnyPod,
}

impl Scope {
    /// `None` if no policy selects any of the candidates.
    pub fn new(
        policies: &[Arc<Policy>],
        candidates: &[Candidate<'_>],
        zone: &Zone,
    ) -> Option<Self> {
        let mut scope = Self {
            candidates: Vec::new(),
            is_blind: false,
            key: None,
        };
        for candidate in candidates {
            let known = match candidate {
                Candidate::Pod(pod) => zone
                    .namespace_labels(pod.id.namespace().as_bytes())
                    .map(|it| (pod, it)),
                Candidate::AnyPod => None,
            };
            let Some((pod, labels)) = known else {
                scope.is_blind = true;
                let all = policies
                    .iter()
                    .map(|policy| Restriction::new(policy, b"", zone));
                scope.candidates.extend([Vec::new(), all.collect()]);
                continue;
            };
            let namespace = pod.id.namespace();
            let selecting = policies.iter().filter(|it| {
                it.namespaces.matches_namespace(namespace, labels) && it.pods.matches(&pod.labels)
            });
            scope.candidates.push(
                selecting
                    .map(|it| Restriction::new(it, namespace.as_bytes(), zone))
                    .collect(),
            );
        }
        if let [only] = &scope.candidates[..] {
            let mut hasher = FixedState::default().build_hasher();
            zone.namespace_changes().hash(&mut hasher);
            for Restriction {
                policy, namespace, ..
            } in only
            {
                (&policy.name, namespace).hash(&mut hasher);
            }
            scope.key = Some(hasher.finish() | 1);
        }
        Some(scope).filter(|scope| scope.restrictions().next().is_some())
    }

    pub fn restrictions(&self) -> impl Iterator<Item = &Restriction> {
        self.candidates.iter().flatten()
    }

    pub(crate) fn judge<'a>(&'a self, is_audit: bool, doubt: &'a Cell<bool>) -> Option<Judge<'a>> {
        let has_any = self.restrictions().any(|it| it.policy.is_audit == is_audit);
        has_any.then_some(Judge {
            scope: self,
            is_audit,
            doubt,
        })
    }
}

/// Applies the policies of one mode, by the strictest of the candidates.
#[derive(Clone, Copy)]
pub(crate) struct Judge<'a> {
    scope: &'a Scope,
    pub is_audit: bool,
    /// Set once another candidate would have been treated otherwise.
    doubt: &'a Cell<bool>,
}

impl<'a> Judge<'a> {
    pub(crate) fn find(self, stops: impl Fn(&Restriction) -> bool) -> Option<&'a Policy> {
        let (mut found, mut is_unanimous) = (None, true);
        for restrictions in &self.scope.candidates {
            let own = restrictions
                .iter()
                .find(|it| it.policy.is_audit == self.is_audit && stops(it));
            is_unanimous &= own.is_some();
            found = found.or(own);
        }
        if found.is_some() && !is_unanimous && !self.is_audit {
            self.doubt.set(true);
        }
        found.map(|restriction| &*restriction.policy)
    }

    pub(crate) fn hides_any(self) -> bool {
        let mut all = self.scope.restrictions().map(|it| &it.policy);
        all.any(|it| it.is_audit == self.is_audit && it.cluster != ClusterNames::All)
    }
}
