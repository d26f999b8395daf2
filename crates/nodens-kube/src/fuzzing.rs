//! What the fuzzer needs of this crate's parsers. It is no part of the crate's interface.

use bytes::{Bytes, BytesMut};
use nodens_zone::{Kind, Object};

use crate::kinds;
use crate::watch::frames::{self, ListReader};

#[derive(Debug, PartialEq, Eq)]
pub struct List {
    pub items: Vec<Bytes>,
    pub version: String,
}

/// Reads a list's response as it would arrive in pieces of `chunk` bytes.
pub fn list(response: &[u8], chunk: usize) -> Option<List> {
    let mut reader = ListReader::default();
    let mut input = BytesMut::new();
    let mut items = Vec::new();
    for piece in response.chunks(chunk) {
        input.extend_from_slice(piece);
        while let Some(item) = reader.next(&mut input).ok()? {
            items.push(item);
        }
    }
    let version = reader.finish().ok()?;
    Some(List { items, version })
}

/// The objects in a watch's response, up to the first bad frame.
pub fn watched(response: &[u8]) -> Vec<Bytes> {
    let mut input = BytesMut::from(response);
    let mut objects = Vec::new();
    while let Ok(Some(event)) = frames::next_event(&mut input) {
        objects.push(event.object);
    }
    objects
}

pub fn decode(kind: Kind, bytes: Bytes) -> Option<Object> {
    let decoded = (kinds::schema(kind).from_protobuf)(bytes).ok()?;
    decoded.object.ok()
}
