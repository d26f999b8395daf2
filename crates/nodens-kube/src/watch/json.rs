//! The API serves custom resources as JSON alone. This puts such a response into the protobuf
//! framing, so that one watcher serves every kind.

use bytes::{BufMut as _, Bytes, BytesMut};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use prost::Message as _;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::frames::{BadFrame, LIST_ITEM, LIST_METADATA, MAGIC, MAX_OBJECT};
use crate::proto::{
    JsonObject, ListMeta, ObjectMeta, RawExtension, Status, StatusCause, StatusDetails, Unknown,
    WatchEvent,
};

/// A list is held whole. This is over 100,000 ServiceImports.
const MAX_LIST: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    /// One document.
    List,
    /// One event to a line.
    Watch,
}

pub(crate) struct Transcoder {
    shape: Shape,
    pending: Vec<u8>,
}

#[derive(Deserialize)]
struct WithMetadata {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    resource_version: String,
}

#[derive(Deserialize)]
struct List<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: String,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Transcoder {
    pub(crate) fn new(shape: Shape) -> Self {
        Self {
            shape,
            pending: Vec::new(),
        }
    }

    /// Adds to `out` what `data` completes.
    pub(crate) fn push(&mut self, data: &[u8], out: &mut BytesMut) -> Result<(), BadFrame> {
        for part in data.split_inclusive(|&byte| byte == b'\n') {
            self.pending.extend_from_slice(part);
            let len = self.pending.len();
            match self.shape {
                Shape::List if len > MAX_LIST => return Err(BadFrame::ListTooLarge),
                Shape::Watch if len as u64 > MAX_OBJECT => {
                    return Err(BadFrame::TooLarge(len as u64));
                }
                Shape::Watch if part.ends_with(b"\n") => {
                    let frame = event(&std::mem::take(&mut self.pending))?;
                    out.put_u32(frame.len().try_into().unwrap_or(u32::MAX));
                    out.extend(frame);
                }
                Shape::List | Shape::Watch => {}
            }
        }
        Ok(())
    }

    /// At the end of the response.
    pub(crate) fn finish(self, out: &mut BytesMut) -> Result<(), BadFrame> {
        if self.shape == Shape::Watch {
            return Ok(());
        }
        let List { metadata, items } = serde_json::from_slice(&self.pending)?;
        let resource_version = metadata.resource_version;
        let mut list = Vec::new();
        prost::encoding::message::encode(LIST_METADATA, &ListMeta { resource_version }, &mut list);
        for item in items {
            prost::encoding::message::encode(LIST_ITEM, &object(item)?, &mut list);
        }
        out.extend(envelope(list));
        Ok(())
    }
}

fn event(line: &[u8]) -> Result<Vec<u8>, serde_json::Error> {
    let Event {
        r#type,
        object: raw,
    } = serde_json::from_slice(line)?;
    let content = if r#type == "ERROR" {
        status(raw.get().as_bytes())?.encode_to_vec()
    } else {
        object(raw)?.encode_to_vec()
    };
    let object = RawExtension {
        raw: envelope(content),
    };
    Ok(WatchEvent { r#type, object }.encode_to_vec())
}

fn envelope(content: Vec<u8>) -> Bytes {
    let unknown = Unknown {
        raw: content.into(),
    };
    [MAGIC, &unknown.encode_to_vec()].concat().into()
}

fn object(raw: &RawValue) -> Result<JsonObject, serde_json::Error> {
    let WithMetadata { metadata } = serde_json::from_str(raw.get())?;
    Ok(JsonObject {
        metadata: ObjectMeta {
            name: metadata.name,
            namespace: metadata.namespace,
            resource_version: metadata.resource_version,
            ..ObjectMeta::default()
        },
        json: raw.get().to_owned(),
    })
}

pub(crate) fn status(json: &[u8]) -> Result<Status, serde_json::Error> {
    let status: meta::Status = serde_json::from_slice(json)?;
    let details = status.details.unwrap_or_default();
    let causes = details.causes.into_iter().flatten();
    let reasons = causes.filter_map(|cause| cause.reason);
    Ok(Status {
        message: status.message.unwrap_or_default(),
        details: StatusDetails {
            causes: reasons.map(|reason| StatusCause { reason }).collect(),
            retry_after_seconds: details.retry_after_seconds.unwrap_or(0),
        },
        code: status.code.unwrap_or(0),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::watch::frames::{EventType, ListReader, next_event};

    const ITEM: &str = r#"{"metadata":{"name":"db","namespace":"shop","resourceVersion":"7"}}"#;

    fn transcode(shape: Shape, text: &str, chunk: usize) -> Result<BytesMut, BadFrame> {
        let mut transcoder = Transcoder::new(shape);
        let mut out = BytesMut::new();
        for part in text.as_bytes().chunks(chunk) {
            transcoder.push(part, &mut out)?;
        }
        transcoder.finish(&mut out).map(|()| out)
    }

    #[test]
    fn a_list_reads_in_any_chunks_and_never_when_cut_short() {
        let text = format!("{{\"items\":[{ITEM}],\n\"metadata\":{{\"resourceVersion\":\"9\"}}}}");
        for chunk in 1..text.len() {
            let mut input = transcode(Shape::List, &text, chunk).unwrap();
            let mut reader = ListReader::default();
            let item = JsonObject::decode(reader.next(&mut input).unwrap().unwrap()).unwrap();
            assert_eq!((&*item.metadata.name, &*item.json), ("db", ITEM));
            assert!(reader.next(&mut input).unwrap().is_none());
            assert_eq!(reader.finish().unwrap(), "9");
            assert!(transcode(Shape::List, &text[..chunk], 50).is_err());
        }
    }

    #[test]
    fn a_watch_gives_its_whole_events_and_its_errors() {
        let gone = r#"{"type":"ERROR","object":{"kind":"Status","code":410}}"#;
        let text = format!("{{\"type\":\"ADDED\",\"object\":{ITEM}}}\n{gone}\n{{\"ty");
        for chunk in 1..text.len() {
            let mut input = transcode(Shape::Watch, &text, chunk).unwrap();
            let added = next_event(&mut input).unwrap().unwrap();
            assert!(matches!(added.event_type, EventType::Put));
            let metadata = JsonObject::decode(added.object).unwrap().metadata;
            assert_eq!(metadata.resource_version, "7");
            let error = next_event(&mut input).unwrap().unwrap();
            assert_eq!(Status::decode(error.object).unwrap().code, 410);
            assert!(input.is_empty());
        }
    }
}
