//! List, then watch, for ever: one loop for every kind.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kube::Client;
use nodens_zone::Id;
use prost::Message as _;
use tokio::time::{Instant, sleep};

use super::backoff::Backoff;
use super::client::{Api, Failure, Stream};
use super::frames::{self, BadFrame, ListReader};
use super::health::Health;
use super::resource::Resource;
use crate::proto::{AnyObject, ObjectMeta, Status};

/// For a list to begin, which may mean a wait in the API server's queue, and for each further part.
const LIST_TIMEOUT: Duration = Duration::from_mins(1);
/// For a watch to begin, and to end after its time is up.
const WATCH_TIMEOUT: Duration = Duration::from_secs(10);
/// Objects that are named in the log. Further ones are only counted.
const MAX_REPORTED: usize = 1000;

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

/// What to ask for next.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Step {
    /// Any version will do, so the API server's cache can answer.
    FirstList,
    /// Not older than what was seen, so that answers never go back in time.
    Relist,
    /// The server has never had our version.
    LatestList,
    /// After a break, the server may have been restored from a backup. A watch from a version in
    /// its future would be accepted, and then hide every change until that version came round.
    CheckVersion,
    Watch,
}

pub(crate) struct Watcher<T, F> {
    api: Api,
    resource: Resource<T>,
    timeout: Duration,
    health: Arc<Health>,
    sink: F,
    version: String,
    backoff: Backoff,
    reported: HashSet<Id>,
}

impl<T, F: FnMut(Event<T>)> Watcher<T, F> {
    pub(crate) fn new(
        api: &Api,
        resource: Resource<T>,
        timeout: Duration,
        health: Arc<Health>,
        sink: F,
    ) -> Self {
        let (version, backoff, reported) = Default::default();
        Self {
            api: api.clone(),
            resource,
            timeout,
            health,
            sink,
            version,
            backoff,
            reported,
        }
    }

    pub(crate) async fn run(mut self) {
        let mut step = Step::FirstList;
        loop {
            let Err(failure) = self.follow(&mut step).await;
            (self.sink)(Event::Disconnected);
            self.health
                .failed(&failure, &self.describe(&step, &failure));
            step = match step {
                _ if failure.is_too_large() => Step::LatestList,
                Step::Relist if failure.is_expired() => Step::LatestList,
                Step::Watch | Step::CheckVersion if failure.is_expired() => Step::Relist,
                // An event that cannot be read would come again at every resume.
                Step::Watch
                    if matches!(
                        failure,
                        Failure::Frame(BadFrame::Decode(_) | BadFrame::TooLarge(_))
                    ) =>
                {
                    Step::Relist
                }
                Step::Watch => Step::CheckVersion,
                same => same,
            };
            sleep(self.backoff.next(failure.retry_after(), fastrand::f64())).await;
        }
    }

    /// Takes steps until one fails. The connection is not used again after that.
    async fn follow(&mut self, step: &mut Step) -> Result<std::convert::Infallible, Failure> {
        let client = self.api.client()?;
        loop {
            let not_older = format!(
                "resourceVersion={}&resourceVersionMatch=NotOlderThan",
                self.version
            );
            match step {
                Step::FirstList => self.list(&client, "resourceVersion=0").await?,
                Step::Relist => self.list(&client, &not_older).await?,
                Step::LatestList => self.list(&client, "").await?,
                Step::CheckVersion => {
                    let nothing = format!("fieldSelector=metadata.name%3D-&{not_older}");
                    let mut stream = self.open(&client, "check", &nothing, WATCH_TIMEOUT).await?;
                    while stream.fill(Instant::now() + WATCH_TIMEOUT).await? {
                        stream.input.clear();
                    }
                }
                Step::Watch => self.watch(&client).await?,
            }
            *step = Step::Watch;
        }
    }

    fn describe(&self, step: &Step, failure: &Failure) -> String {
        let Resource { plural, group, .. } = self.resource;
        let verb = if *step == Step::Watch {
            "watch"
        } else {
            "list"
        };
        let remedy = match failure {
            Failure::Status(Status { code: 403, .. }) => {
                format!(
                    "; nodens needs a ClusterRole with the verbs list and watch on {plural} in the API group {group:?}"
                )
            }
            _ => String::new(),
        };
        format!("cannot {verb} {plural}: {failure}{remedy}")
    }

    async fn open(
        &self,
        client: &Client,
        verb: &'static str,
        query: &str,
        patience: Duration,
    ) -> Result<Stream, Failure> {
        // In a namespace, a check is no full list to the chart's FlowSchemas, and does not queue behind those.
        let path = format!(
            "{}?{query}",
            self.resource.path((verb == "check").then_some("default"))
        );
        let opened = Stream::open(client, &path, Instant::now() + patience).await;
        self.health.requested(verb, opened.as_ref().err());
        opened
    }

    async fn list(&mut self, client: &Client, query: &str) -> Result<(), Failure> {
        let query = format!("{}{query}", self.resource.selector);
        let mut stream = self.open(client, "list", &query, LIST_TIMEOUT).await?;
        let mut reader = ListReader::default();
        (self.sink)(Event::ListStart);
        while stream.fill(Instant::now() + LIST_TIMEOUT).await? {
            while let Some(bytes) = reader.next(&mut stream.input)? {
                if let Ok((_, Some(object))) = self.decode(bytes) {
                    (self.sink)(Event::Listed(object));
                }
            }
        }
        self.version = reader.finish()?;
        (self.sink)(Event::ListEnd);
        (self.sink)(Event::Flush);
        self.health.listed();
        Ok(())
    }

    /// Returns when the server ends the watch at its time.
    async fn watch(&mut self, client: &Client) -> Result<(), Failure> {
        let longest = self.timeout.as_secs().max(1);
        let lasts = Duration::from_secs(fastrand::u64((longest * 2).div_ceil(3)..=longest));
        let patience = WATCH_TIMEOUT.min(lasts + Duration::from_secs(1));
        let query = format!(
            "{}watch=true&allowWatchBookmarks=true&resourceVersion={}&timeoutSeconds={}",
            self.resource.selector,
            self.version,
            lasts.as_secs()
        );
        let mut stream = self.open(client, "watch", &query, WATCH_TIMEOUT).await?;
        let opened = Instant::now();
        self.health.watching();
        (self.sink)(Event::Flush);
        let outcome = self
            .read_events(&mut stream, opened + lasts, patience)
            .await;
        // A server that accepts every watch and ends it at once must not be asked in a tight loop.
        if opened.elapsed() >= (lasts / 2).min(WATCH_TIMEOUT) {
            self.backoff.reset();
        } else if outcome.is_ok() {
            return Err(Failure::EndedEarly);
        }
        outcome
    }

    async fn read_events(
        &mut self,
        stream: &mut Stream,
        ends: Instant,
        patience: Duration,
    ) -> Result<(), Failure> {
        while stream.fill(ends.max(Instant::now()) + patience).await? {
            let applied = self.apply_events(stream);
            (self.sink)(Event::Flush);
            applied?;
            self.health.alive();
        }
        self.health.alive();
        Ok(())
    }

    fn apply_events(&mut self, stream: &mut Stream) -> Result<(), Failure> {
        while let Some((kind, bytes)) = frames::next_event(&mut stream.input)? {
            let (metadata, object) = match kind.as_str() {
                "ERROR" => {
                    return Err(Failure::Status(
                        Status::decode(bytes).map_err(BadFrame::from)?,
                    ));
                }
                "ADDED" | "MODIFIED" => self.decode(bytes)?,
                _ => (
                    AnyObject::decode(bytes).map_err(BadFrame::from)?.metadata,
                    None,
                ),
            };
            if kind != "BOOKMARK" {
                self.health.events.inc();
                // What cannot be read is not served in its older form either, as after a relist.
                (self.sink)(object.map_or_else(
                    || Event::Remove(Id::new(&metadata.namespace, &metadata.name)),
                    Event::Put,
                ));
            }
            self.version = metadata.resource_version;
        }
        Ok(())
    }

    /// An object that cannot be read is counted, logged once and skipped.
    fn decode(&mut self, bytes: Bytes) -> Result<(ObjectMeta, Option<T>), BadFrame> {
        let (metadata, cause) = match (self.resource.decode)(bytes.clone()) {
            Ok((metadata, Ok(object))) => return Ok((metadata, Some(object))),
            Ok((metadata, Err(bad))) => (Ok(metadata), bad.to_string()),
            Err(error) => (
                AnyObject::decode(bytes).map(|object| object.metadata),
                error.to_string(),
            ),
        };
        self.health.skipped.inc();
        let id = metadata.as_ref().map_or_else(
            |_| Id::new("", "?"),
            |metadata| Id::new(&metadata.namespace, &metadata.name),
        );
        if self.reported.len() < MAX_REPORTED && self.reported.insert(id.clone()) {
            tracing::warn!(resource = self.resource.plural, object = %id, %cause, "skipping an object that cannot be read");
        }
        Ok((metadata?, None))
    }
}
