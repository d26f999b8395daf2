//! The one writer: it applies changes and hands out snapshots.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::index::snapshot::SliceNumber;
use crate::{Id, Kind, LabelSet, Object, Slice, Zone};

#[derive(Clone, Debug)]
pub enum Change {
    Put(Object),
    Remove(Kind, Id),
    /// A full list of one kind follows. It replaces a list of that kind that never ended.
    ListStart(Kind),
    Listed(Object),
    /// The list takes effect, whole: what it did not name is gone.
    ListEnd(Kind),
}

#[derive(Default)]
pub struct Index {
    zone: Zone,
    changed: bool,
    numbers: HashMap<Id, SliceNumber>,
    /// Numbers of removed slices.
    spare: Vec<SliceNumber>,
    lists: HashMap<Kind, List>,
    complete: HashSet<Kind>,
    /// How many slices put this agent's node in each zone.
    local_zones: BTreeMap<Arc<str>, usize>,
}

/// A list under way. Of an unchanged object it keeps the id alone, so that a relist does not hold
/// the cluster twice.
#[derive(Default)]
struct List {
    unchanged: HashSet<Id>,
    changed: Vec<Object>,
}

impl Index {
    /// For a writer that is not given every slice. Its zone knows no name that needs endpoints.
    pub fn services_only() -> Self {
        let mut index = Self::default();
        index.zone.services_only = true;
        index
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Put(object) => self.put(&object),
            Change::Remove(Kind::ServiceImport, id) => {
                self.remove(Kind::ServiceImport, &id.of_import());
            }
            Change::Remove(kind, id) => self.remove(kind, &id),
            Change::ListStart(kind) => drop(self.lists.insert(kind, List::default())),
            Change::Listed(object) => {
                let held = self
                    .held(object.kind(), object.id())
                    .filter(|held| *held == object);
                let list = self.lists.entry(object.kind()).or_default();
                match held {
                    Some(held) => drop(list.unchanged.insert(held.id().clone())),
                    None => list.changed.push(object),
                }
            }
            Change::ListEnd(kind) => self.end_list(kind),
        }
    }

    /// For when their watch ends. Until their next list, their names are unknown.
    pub fn forget_imports(&mut self) {
        self.lists.remove(&Kind::ServiceImport);
        self.end_list(Kind::ServiceImport);
        self.zone.has_imports = false;
        self.changed = true;
    }

    /// The zone, if it has been listed in full and has changed since the last call. `now` is in
    /// seconds since 1970, for the SOA's serial.
    pub fn snapshot(&mut self, now: u32) -> Option<Zone> {
        (self.zone.synced && std::mem::take(&mut self.changed)).then(|| {
            self.zone.serial = now.max(self.zone.serial);
            self.zone.clone()
        })
    }

    /// The zone of exactly these objects. Of two with one name, the later counts.
    pub fn build(objects: impl IntoIterator<Item = Object>, now: u32) -> Zone {
        let mut index = Self::default();
        for object in objects {
            index.put(&object);
        }
        index.zone.synced = true;
        index.zone.has_imports = true;
        index.zone.serial = now;
        index.zone
    }

    fn end_list(&mut self, kind: Kind) {
        let List {
            unchanged: mut listed,
            changed,
        } = self.lists.remove(&kind).unwrap_or_default();
        let mut gone: Vec<Id> = match kind {
            Kind::Namespace => self.zone.namespaces.keys().cloned().collect(),
            Kind::Service | Kind::ServiceImport => {
                let ids = self.zone.groups.keys();
                ids.filter(|id| id.is_import() == (kind == Kind::ServiceImport))
                    .cloned()
                    .collect()
            }
            Kind::EndpointSlice => self.numbers.keys().cloned().collect(),
        };
        if !gone.is_empty() {
            listed.extend(changed.iter().map(|object| object.id().clone()));
            gone.retain(|id| !listed.contains(id));
        }
        for id in gone {
            self.remove(kind, &id);
        }
        for object in changed {
            self.put(&object);
        }
        self.complete.insert(kind);
        let is_awaited = |kind: &Kind| !kind.is_optional() && !self.complete.contains(kind);
        if !Kind::ALL.iter().any(is_awaited) {
            self.changed |= !std::mem::replace(&mut self.zone.synced, true);
        }
        if kind == Kind::ServiceImport {
            self.changed |= !std::mem::replace(&mut self.zone.has_imports, true);
        }
    }

    fn held(&self, kind: Kind, id: &Id) -> Option<Object> {
        match kind {
            Kind::Namespace => {
                let labels = self.zone.namespaces.get(id)?.labels.clone()?;
                Some(Object::of_namespace(id.clone(), labels))
            }
            Kind::Service | Kind::ServiceImport => {
                self.zone.service(id).cloned().map(Object::Service)
            }
            Kind::EndpointSlice => self
                .zone
                .slices
                .get(self.numbers.get(id)?)
                .cloned()
                .map(Object::Slice),
        }
    }

    fn put(&mut self, object: &Object) {
        if self.held(object.kind(), object.id()).as_ref() == Some(object) {
            return;
        }
        self.changed = true;
        match object {
            Object::Namespace(id) => self.zone.set_namespace(id, Some(LabelSet::default())),
            Object::LabelledNamespace(id, labels) => {
                self.zone.set_namespace(id, Some(labels.clone()));
            }
            Object::Service(service) => self.zone.set_service(&service.id, Some(service)),
            Object::Slice(slice) => {
                let fresh = SliceNumber::try_from(self.numbers.len())
                    .expect("memory ends before the numbers do");
                let number = *self
                    .numbers
                    .entry(slice.id.clone())
                    .or_insert_with(|| self.spare.pop().unwrap_or(fresh));
                self.set_slice(number, Some(slice));
            }
        }
    }

    fn set_slice(&mut self, number: SliceNumber, new: Option<&Arc<Slice>>) {
        let old = self.zone.slices.get(&number);
        let before = old.and_then(|slice| slice.local_zone());
        let after = new.and_then(|slice| slice.local_zone());
        if before != after {
            if let Some(count) = before.and_then(|zone| self.local_zones.get_mut(zone)) {
                *count -= 1;
            }
            if let Some(zone) = after {
                *self.local_zones.entry(zone.into()).or_default() += 1;
            }
            self.local_zones.retain(|_, count| *count > 0);
            // A node stays in its zone when its last endpoint goes.
            if let Some((zone, _)) = self.local_zones.iter().max_by_key(|(_, count)| **count) {
                self.zone.learnt_zone = Some(Arc::clone(zone));
            }
        }
        self.zone.set_slice(number, new);
    }

    fn remove(&mut self, kind: Kind, id: &Id) {
        if self.held(kind, id).is_none() {
            return;
        }
        self.changed = true;
        match kind {
            Kind::Namespace => self.zone.set_namespace(id, None),
            Kind::Service | Kind::ServiceImport => self.zone.set_service(id, None),
            Kind::EndpointSlice => {
                if let Some(number) = self.numbers.remove(id) {
                    self.set_slice(number, None);
                    self.spare.push(number);
                }
            }
        }
    }
}
