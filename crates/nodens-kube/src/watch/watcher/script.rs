//! An API server that follows a script, for faults that a real one does not make on demand.
//!
//! It stands in for the network beneath kube's client, so statuses, headers and frames all pass
//! through the code that ships. Time is paused, and a minute of silence takes none.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt as _, stream};
use http::Response;
use http::header::RETRY_AFTER;
use http_body_util::StreamBody;
use kube::Client;
use kube::client::Body;
use nodens_metrics::Registry;
use nodens_zone::{Kind, Object};
use parking_lot::Mutex;
use prost::Message as _;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::{Event, Watcher};
use crate::proto::{AnyObject, ListMeta, ObjectMeta, RawExtension, Status, Unknown, WatchEvent};
use crate::watch::frames::MAGIC;
use crate::watch::health::{Metrics, Problem};
use crate::watch::resource::Resource;

/// So short that every watch is asked to last just this long.
pub(super) const TERM: Duration = Duration::from_secs(2);
pub(super) const FOR_EVER: Duration = Duration::from_hours(24);

/// The response to one request.
#[derive(Default)]
pub(super) struct Reply {
    /// Before the status is sent.
    pub delay: Duration,
    pub code: u16,
    pub retry_after: Option<u32>,
    pub body: Vec<Part>,
}

pub(super) enum Part {
    Data(Vec<u8>),
    Wait(Duration),
    Cut,
}

pub(super) fn ok(body: impl Into<Vec<Part>>) -> Reply {
    Reply {
        code: 200,
        body: body.into(),
        ..Reply::default()
    }
}

pub(super) fn refusal(status: &Status) -> Reply {
    Reply {
        code: status.code.try_into().unwrap(),
        ..ok([Part::Data(envelope(status.encode_to_vec()))])
    }
}

fn envelope(raw: Vec<u8>) -> Vec<u8> {
    let unknown = Unknown { raw: raw.into() };
    [MAGIC, &unknown.encode_to_vec()].concat()
}

pub(super) fn namespace(name: &str, version: &str) -> Vec<u8> {
    let metadata = ObjectMeta {
        name: name.to_owned(),
        resource_version: version.to_owned(),
        ..ObjectMeta::default()
    };
    AnyObject { metadata }.encode_to_vec()
}

pub(super) fn list_bytes(version: &str, names: &[&str]) -> Vec<u8> {
    let metadata = ListMeta {
        resource_version: version.to_owned(),
    };
    let mut list = Vec::new();
    prost::encoding::message::encode(1, &metadata, &mut list);
    for name in names {
        prost::encoding::bytes::encode(2, &namespace(name, version), &mut list);
    }
    envelope(list)
}

pub(super) fn list(version: &str, names: &[&str]) -> Reply {
    ok([Part::Data(list_bytes(version, names))])
}

pub(super) fn event(event_type: &str, object: Vec<u8>) -> Vec<u8> {
    let event = WatchEvent {
        r#type: event_type.to_owned(),
        object: RawExtension {
            raw: envelope(object).into(),
        },
    };
    let frame = event.encode_to_vec();
    let length = u32::try_from(frame.len()).unwrap();
    [&length.to_be_bytes()[..], &frame].concat()
}

/// What a watcher of Namespaces did, up to the first request that the script had no reply to.
pub(super) struct Transcript {
    /// The query string of each request.
    pub requests: Vec<String>,
    /// The time from each request to the next.
    pub gaps: Vec<Duration>,
    pub connections: usize,
    /// What the sink was given, but for flushes.
    pub events: Vec<String>,
    /// The changes that the sink was given since the last flush.
    pub unflushed: usize,
    pub problem: Option<Problem>,
    pub metrics: String,
}

#[derive(Default)]
struct Server {
    replies: VecDeque<Reply>,
    requests: Vec<String>,
    times: Vec<Instant>,
    connections: usize,
}

pub(super) async fn play(replies: impl Into<VecDeque<Reply>>) -> Transcript {
    let server = Arc::new(Mutex::new(Server {
        replies: replies.into(),
        ..Server::default()
    }));
    let finished = Arc::new(Notify::new());
    let connect = {
        let server = Arc::clone(&server);
        let finished = Arc::clone(&finished);
        Box::new(move || Ok(client(Arc::clone(&server), Arc::clone(&finished))))
    };
    let mut registry = Registry::default();
    let health = Metrics::new(&mut registry).health("namespaces");
    let events = Rc::new(RefCell::new(Vec::new()));
    let sink = |event| events.borrow_mut().push(event);
    let resource = Resource::of(Kind::Namespace);
    let watcher = Watcher::new(connect, resource, Arc::clone(&health), sink);
    tokio::select! {
        () = watcher.run(TERM) => panic!("the watcher ended"),
        () = sleep(FOR_EVER / 2) => panic!("the watcher hangs"),
        () = finished.notified() => {}
    }

    let mut metrics = String::new();
    nodens_metrics::encode(&mut metrics, &registry).unwrap();
    let events = events.borrow();
    let since_flush = events
        .iter()
        .rev()
        .take_while(|event| !matches!(event, Event::Flush));
    let server = server.lock();
    Transcript {
        requests: server.requests.clone(),
        gaps: server
            .times
            .windows(2)
            .map(|pair| pair[1] - pair[0])
            .collect(),
        connections: server.connections,
        events: events.iter().filter_map(describe).collect(),
        unflushed: since_flush
            .filter(|event| !matches!(event, Event::Disconnected))
            .count(),
        problem: health.problem(),
        metrics,
    }
}

fn describe(event: &Event<Object>) -> Option<String> {
    Some(match event {
        Event::ListStart => "start".to_owned(),
        Event::Listed(object) => format!("listed {}", object.id()),
        Event::ListEnd => "end".to_owned(),
        Event::Put(object) => format!("put {}", object.id()),
        Event::Remove(id) => format!("remove {id}"),
        Event::Disconnected => "disconnected".to_owned(),
        Event::Flush => return None,
    })
}

fn client(server: Arc<Mutex<Server>>, finished: Arc<Notify>) -> Client {
    server.lock().connections += 1;
    let serve = move |request: http::Request<Body>| {
        let mut server = server.lock();
        server
            .requests
            .push(request.uri().query().unwrap_or_default().to_owned());
        server.times.push(Instant::now());
        let reply = server.replies.pop_front().unwrap_or_else(|| {
            finished.notify_one();
            Reply {
                delay: FOR_EVER,
                ..ok([])
            }
        });
        async move {
            sleep(reply.delay).await;
            let mut response = Response::builder().status(reply.code);
            if let Some(seconds) = reply.retry_after {
                response = response.header(RETRY_AFTER, seconds);
            }
            response.body(StreamBody::new(stream::iter(reply.body).filter_map(send)))
        }
    };
    Client::new(tower::service_fn(serve), "default")
}

async fn send(part: Part) -> Option<io::Result<http_body::Frame<Bytes>>> {
    match part {
        Part::Data(bytes) => Some(Ok(http_body::Frame::data(bytes.into()))),
        Part::Cut => Some(Err(io::ErrorKind::ConnectionReset.into())),
        Part::Wait(time) => {
            sleep(time).await;
            None
        }
    }
}
