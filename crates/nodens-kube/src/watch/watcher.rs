//! List, then watch, for ever: one loop for every kind. It carries out what [`WatchState`] decides.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kube::Client;
use nodens_zone::Id;
use prost::Message as _;
use tokio::time::{Instant, sleep};

use super::client::Stream;
use super::failure::Failure;
use super::frames::{self, BadFrame, EventType, Frame, ListReader};
use super::health::Health;
use super::resource::Resource;
use super::state::{Action, Contact, Outcome, Request, WatchState, compare_versions};
use crate::kinds::{Collection, Decoded};
use crate::proto::{AnyObject, ObjectMeta, Status};

/// How many unreadable objects are reported in the log. Further ones are only counted.
const MAX_REPORTED: usize = 1000;

/// What a watcher hands to its sink.
pub(crate) enum Event<T> {
    ListStart,
    Listed(T),
    ListEnd,
    Put(T),
    Remove(Id),
    /// Nothing more is waiting.
    Flush,
    /// Changes may be missed until the next flush.
    Disconnected,
}

/// Makes a client that has no connection yet.
pub(crate) type Connect = Box<dyn Fn() -> Result<Client, Failure>>;

pub(crate) struct Watcher<T, F> {
    connect: Connect,
    resource: Resource<T>,
    health: Arc<Health>,
    sink: F,
    /// Kept until something fails.
    client: Option<Client>,
    /// The response of the open watch.
    watch: Option<Stream>,
    /// The last resourceVersion that was seen.
    version: String,
    /// The resourceVersion at which the open watch began.
    watching_from: String,
    reported: HashSet<Id>,
}

impl<T, F: FnMut(Event<T>)> Watcher<T, F> {
    pub(crate) fn new(
        connect: Connect,
        resource: Resource<T>,
        health: Arc<Health>,
        sink: F,
    ) -> Self {
        Self {
            connect,
            resource,
            health,
            sink,
            client: None,
            watch: None,
            version: String::new(),
            watching_from: String::new(),
            reported: HashSet::new(),
        }
    }

    /// No watch is asked to last longer than `longest_term`.
    pub(crate) async fn run(mut self, longest_term: Duration) {
        let mut state = WatchState::new(longest_term);
        let mut action = Action::Send(WatchState::FIRST_REQUEST);
        loop {
            let outcome = self.perform(action).await.unwrap_or_else(Outcome::Failed);
            let decision = state.step(outcome, Instant::now(), fastrand::f64());
            self.health.record(decision.contact);
            action = decision.action;
        }
    }

    async fn perform(&mut self, action: Action) -> Result<Outcome, Failure> {
        match action {
            Action::Send(request) => self.send(request).await,
            Action::Read { deadline } => self.read_watch(deadline).await,
            Action::Retry {
                failed,
                failure,
                delay,
                next,
            } => {
                self.watch = None;
                self.client = None;
                (self.sink)(Event::Disconnected);
                let problem = describe(self.resource.collection, failed, &failure);
                self.health.failed(&failure, &problem);
                sleep(delay).await;
                self.send(next).await
            }
        }
    }

    async fn send(&mut self, request: Request) -> Result<Outcome, Failure> {
        self.watch = None;
        let mut stream = match self.open(request).await {
            // Without its CRD, a kind has no objects.
            Err(failure) if failure.is_not_found() && self.resource.collection.is_custom => {
                for event in [Event::ListStart, Event::ListEnd] {
                    (self.sink)(event);
                }
                self.health.record(Contact::Alive);
                return Err(failure);
            }
            opened => opened?,
        };
        match request {
            Request::List(_) => {
                self.read_list(stream, request.timeout()).await?;
                Ok(Outcome::Listed)
            }
            Request::CheckVersion => {
                // Only the status matters. The body is read so that the connection can be used again.
                while stream.fill(Instant::now() + request.timeout()).await? {
                    stream.input.clear();
                }
                Ok(Outcome::VersionChecked)
            }
            Request::CheckStore => {
                let mut reader = ListReader::default();
                while stream.fill(Instant::now() + request.timeout()).await? {
                    while reader.next(&mut stream.input)?.is_some() {}
                }
                Ok(compare_versions(&reader.finish()?, &self.version))
            }
            Request::Watch { term } => {
                let is_pinged = stream.is_pinged;
                self.watch = Some(stream);
                self.watching_from.clone_from(&self.version);
                (self.sink)(Event::Flush);
                Ok(Outcome::WatchOpened { term, is_pinged })
            }
        }
    }

    async fn open(&mut self, request: Request) -> Result<Stream, Failure> {
        let client = match &self.client {
            Some(client) => client,
            None => self.client.insert((self.connect)()?),
        };
        let url = self.resource.url(request, &self.version);
        let opened = Stream::open(client, &url, request, self.resource.collection.is_custom).await;
        self.health.requested(request.verb(), opened.as_ref().err());
        opened
    }

    async fn read_list(&mut self, mut stream: Stream, timeout: Duration) -> Result<(), Failure> {
        let mut reader = ListReader::default();
        (self.sink)(Event::ListStart);
        while stream.fill(Instant::now() + timeout).await? {
            while let Some(bytes) = reader.next(&mut stream.input)? {
                if let Ok(Item {
                    object: Some(object),
                    ..
                }) = self.decode(bytes)
                {
                    (self.sink)(Event::Listed(object));
                }
            }
        }
        self.version = reader.finish()?;
        (self.sink)(Event::ListEnd);
        (self.sink)(Event::Flush);
        self.health.lists.inc();
        Ok(())
    }

    async fn read_watch(&mut self, deadline: Instant) -> Result<Outcome, Failure> {
        let Some(mut stream) = self.watch.take() else {
            return Ok(Outcome::WatchEnded);
        };
        match stream.fill(deadline).await {
            Ok(true) => {}
            Ok(false) => return Ok(Outcome::WatchEnded),
            Err(Failure::Silent) => {
                self.watch = Some(stream);
                return Ok(Outcome::Quiet);
            }
            Err(failure) => return Err(failure),
        }
        let applied = self.apply_events(&mut stream);
        // The events before a bad one count.
        (self.sink)(Event::Flush);
        self.watch = Some(stream);
        applied
    }

    fn apply_events(&mut self, stream: &mut Stream) -> Result<Outcome, Failure> {
        let mut outcome = Outcome::Fragment;
        while let Some(frame) = frames::next_event(&mut stream.input)? {
            let is_bookmark = matches!(frame.event_type, EventType::Bookmark);
            self.version = self.apply(frame)?.resource_version;
            outcome = if is_bookmark && self.version != self.watching_from {
                Outcome::Bookmark
            } else {
                Outcome::Received
            };
        }
        Ok(outcome)
    }

    fn apply(&mut self, Frame { event_type, object }: Frame) -> Result<ObjectMeta, Failure> {
        match event_type {
            EventType::Put => {
                let Item { metadata, object } = self.decode(object)?;
                match object {
                    Some(object) => self.change(Event::Put(object)),
                    // The object's older form is removed too, as a new list would remove it.
                    None => self.change(Event::Remove(id_of(&metadata))),
                }
                Ok(metadata)
            }
            EventType::Deleted => {
                let metadata = metadata_of(object)?;
                self.change(Event::Remove(id_of(&metadata)));
                Ok(metadata)
            }
            EventType::Bookmark => Ok(metadata_of(object)?),
            EventType::Error => {
                let status = Status::decode(object).map_err(BadFrame::from)?;
                Err(Failure::Status(status))
            }
        }
    }

    fn change(&mut self, event: Event<T>) {
        self.health.events.inc();
        (self.sink)(event);
    }

    /// An object that cannot be read is counted and logged once. It is a bad frame only if even its
    /// metadata cannot be read.
    fn decode(&mut self, bytes: Bytes) -> Result<Item<T>, BadFrame> {
        let (metadata, cause) = match (self.resource.decode)(bytes.clone()) {
            Ok(Decoded {
                metadata,
                object: Ok(object),
            }) => {
                return Ok(Item {
                    metadata,
                    object: Some(object),
                });
            }
            Ok(Decoded {
                metadata,
                object: Err(bad),
            }) => (Ok(metadata), bad.to_string()),
            Err(error) => (metadata_of(bytes), error.to_string()),
        };
        let id = metadata.as_ref().map_or_else(|_| Id::new("", "?"), id_of);
        self.health.skipped.inc();
        if self.reported.len() < MAX_REPORTED && self.reported.insert(id.clone()) {
            let resource = self.resource.collection.plural;
            tracing::warn!(resource, object = %id, %cause, "skipping an object that cannot be read");
        }
        Ok(Item {
            metadata: metadata?,
            object: None,
        })
    }
}

struct Item<T> {
    metadata: ObjectMeta,
    /// `None` if it is skipped.
    object: Option<T>,
}

fn metadata_of(object: Bytes) -> Result<ObjectMeta, BadFrame> {
    Ok(AnyObject::decode(object)?.metadata)
}

fn id_of(metadata: &ObjectMeta) -> Id {
    Id::new(&metadata.namespace, &metadata.name)
}

/// A failure as the log and the readiness probe tell it.
fn describe(collection: Collection, failed: Request, failure: &Failure) -> String {
    let Collection { plural, group, .. } = collection;
    let verb = match failed {
        Request::List(_) | Request::CheckVersion | Request::CheckStore => "list",
        Request::Watch { .. } => "watch",
    };
    if collection.is_custom && failure.is_not_found() {
        return format!(
            "the CRD {plural}.{group} is not installed; it is looked for every few seconds"
        );
    }
    let problem = format!("cannot {verb} {plural}: {failure}");
    if !failure.is_forbidden() {
        return problem;
    }
    format!(
        "{problem}; nodens needs a ClusterRole with the verbs list and watch on {plural} \
         in the API group {group:?}"
    )
}

#[cfg(test)]
mod script;
#[cfg(test)]
mod tests;
