//! The one writer: it applies changes and hands out snapshots.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::index::snapshot::{Coverage, SliceNumber};
use crate::index::zone_votes::ZoneVotes;
use crate::{Id, Kind, Object, Slice, Zone};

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
    /// For each feed. A slice whose labels change may be in both for a moment.
    numbers: [HashMap<Id, SliceNumber>; 2],
    /// Numbers of removed slices.
    spare: Vec<SliceNumber>,
    lists: HashMap<(Kind, Feed), List>,
    complete: HashSet<(Kind, Feed)>,
    votes: ZoneVotes,
}

/// Which watch of its kind a change comes from. Each has lists of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Feed {
    Main,
    /// For [`Index::headless_only`]: the slices that the usual controller does not manage.
    Unmanaged,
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
        index.zone.coverage = Coverage::None;
        index
    }

    /// For a writer that is given the slices labelled as headless, and [`Feed::Unmanaged`].
    pub fn headless_only() -> Self {
        let mut index = Self::default();
        index.zone.coverage = Coverage::Headless;
        index
    }

    pub fn apply(&mut self, feed: Feed, change: Change) {
        match change {
            Change::Put(object) => self.put(feed, &object),
            Change::Remove(Kind::ServiceImport, id) => {
                self.remove(Kind::ServiceImport, feed, &id.of_import());
            }
            Change::Remove(kind, id) => self.remove(kind, feed, &id),
            Change::ListStart(kind) => drop(self.lists.insert((kind, feed), List::default())),
            Change::Listed(object) => {
                let current = self
                    .current(object.kind(), feed, object.id())
                    .filter(|current| *current == object);
                let list = self.lists.entry((object.kind(), feed)).or_default();
                match current {
                    Some(current) => drop(list.unchanged.insert(current.id().clone())),
                    None => list.changed.push(object),
                }
            }
            Change::ListEnd(kind) => self.end_list(kind, feed),
        }
    }

    /// As the Node's own label gives it. The slices no longer count.
    pub fn set_node_zone(&mut self, zone: &str) {
        self.votes.is_closed = true;
        self.zone.node_location = Some(zone.to_ascii_lowercase().into());
        self.changed = true;
    }

    /// For when their watch ends. Until their next list, their names are unknown.
    pub fn forget_imports(&mut self) {
        self.lists.remove(&(Kind::ServiceImport, Feed::Main));
        self.end_list(Kind::ServiceImport, Feed::Main);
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
            index.put(Feed::Main, &object);
        }
        index.zone.synced = true;
        index.zone.has_imports = true;
        index.zone.serial = now;
        index.zone
    }

    fn end_list(&mut self, kind: Kind, feed: Feed) {
        let List {
            unchanged: mut listed,
            changed,
        } = self.lists.remove(&(kind, feed)).unwrap_or_default();
        let mut gone: Vec<Id> = match kind {
            Kind::Namespace => self.zone.namespaces.keys().cloned().collect(),
            Kind::Service | Kind::ServiceImport => {
                let ids = self.zone.groups.keys();
                ids.filter(|id| id.is_import() == (kind == Kind::ServiceImport))
                    .cloned()
                    .collect()
            }
            Kind::EndpointSlice => self.numbers[feed as usize].keys().cloned().collect(),
        };
        if !gone.is_empty() {
            listed.extend(changed.iter().map(|object| object.id().clone()));
            gone.retain(|id| !listed.contains(id));
        }
        for id in gone {
            self.remove(kind, feed, &id);
        }
        for object in changed {
            self.put(feed, &object);
        }
        self.complete.insert((kind, feed));
        let needed = Kind::ALL.into_iter().filter(|kind| !kind.is_optional());
        let unmanaged = (self.zone.coverage == Coverage::Headless)
            .then_some((Kind::EndpointSlice, Feed::Unmanaged));
        let mut needed = needed.map(|kind| (kind, Feed::Main)).chain(unmanaged);
        if needed.all(|list| self.complete.contains(&list)) {
            self.changed |= !std::mem::replace(&mut self.zone.synced, true);
        }
        if kind == Kind::ServiceImport {
            self.changed |= !std::mem::replace(&mut self.zone.has_imports, true);
        }
    }

    fn current(&self, kind: Kind, feed: Feed, id: &Id) -> Option<Object> {
        match kind {
            Kind::Namespace => {
                let labels = self.zone.namespaces.get(id)?.labels.clone()?;
                Some(Object::Namespace(id.clone(), labels))
            }
            Kind::Service | Kind::ServiceImport => {
                self.zone.service(id).cloned().map(Object::Service)
            }
            Kind::EndpointSlice => self
                .zone
                .slices
                .get(self.numbers[feed as usize].get(id)?)
                .cloned()
                .map(Object::Slice),
        }
    }

    fn put(&mut self, feed: Feed, object: &Object) {
        if self.current(object.kind(), feed, object.id()).as_ref() == Some(object) {
            return;
        }
        self.changed = true;
        match object {
            Object::Namespace(id, labels) => {
                self.zone.set_namespace(id, Some(labels.clone()));
            }
            Object::Service(service) => self.zone.set_service(&service.id, Some(service)),
            Object::Slice(slice) => {
                let fresh = SliceNumber::try_from(self.zone.slices.len())
                    .expect("memory ends before the numbers do");
                let number = *self.numbers[feed as usize]
                    .entry(slice.id.clone())
                    .or_insert_with(|| self.spare.pop().unwrap_or(fresh));
                self.set_slice(number, Some(slice));
            }
        }
    }

    fn set_slice(&mut self, number: SliceNumber, new: Option<&Arc<Slice>>) {
        let old = self.zone.slices.get(&number);
        if let Some(zone) = self
            .votes
            .change(old.map(Arc::as_ref), new.map(Arc::as_ref))
        {
            self.zone.node_location = Some(zone);
        }
        self.zone.set_slice(number, new);
    }

    fn remove(&mut self, kind: Kind, feed: Feed, id: &Id) {
        if self.current(kind, feed, id).is_none() {
            return;
        }
        self.changed = true;
        match kind {
            Kind::Namespace => self.zone.set_namespace(id, None),
            Kind::Service | Kind::ServiceImport => self.zone.set_service(id, None),
            Kind::EndpointSlice => {
                if let Some(number) = self.numbers[feed as usize].remove(id) {
                    self.set_slice(number, None);
                    self.spare.push(number);
                }
            }
        }
    }
}
