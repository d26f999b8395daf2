//! The API's protobuf framing, taken apart as the bytes arrive.
//!
//! A list is `k8s\0` and a `runtime.Unknown`, whose field 2 is the list; in that, field 1 is the
//! `ListMeta` and each field 2 an item. A watch is `WatchEvent`s, each behind a big-endian length.

use bytes::{Buf as _, Bytes, BytesMut};
use prost::Message as _;
use prost::encoding::{WireType, decode_varint};

use crate::proto::{ListMeta, Unknown, WatchEvent};

pub(crate) const MAGIC: &[u8] = b"k8s\0";
/// Ten times what etcd stores by default.
pub(crate) const MAX_OBJECT: u64 = 16 << 20;

// Field numbers.
const ENVELOPE_CONTENT: u32 = 2;
pub(crate) const LIST_METADATA: u32 = 1;
pub(crate) const LIST_ITEM: u32 = 2;

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadFrame {
    #[error(
        "the response is not Kubernetes protobuf; a proxy on the way must pass the Accept header on"
    )]
    NotProtobuf,
    #[error("an object of {0} bytes is over the limit of 16 MiB")]
    TooLarge(u64),
    #[error("a list in JSON is over the limit of 256 MiB")]
    ListTooLarge,
    #[error("the response is not the API's JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the response is cut short")]
    CutShort,
    #[error(transparent)]
    Decode(#[from] prost::DecodeError),
}

#[derive(Default)]
pub(crate) struct ListReader {
    section: Section,
    version: String,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Section {
    #[default]
    Start,
    Envelope,
    List {
        left: u64,
    },
    Done,
}

impl ListReader {
    /// Takes the next item off the front of `input`, once all of it is there.
    pub(crate) fn next(&mut self, input: &mut BytesMut) -> Result<Option<Bytes>, BadFrame> {
        loop {
            match self.section {
                Section::Start if input.len() < MAGIC.len() => return Ok(None),
                Section::Start if !input.starts_with(MAGIC) => return Err(BadFrame::NotProtobuf),
                Section::Start => {
                    input.advance(MAGIC.len());
                    self.section = Section::Envelope;
                }
                Section::List { left: 0 } | Section::Done => {
                    input.clear();
                    self.section = Section::Done;
                    return Ok(None);
                }
                Section::Envelope | Section::List { .. } => {
                    let Some(Field { number, head, len }) = Field::peek(input)? else {
                        return Ok(None);
                    };
                    if self.section == Section::Envelope && number == ENVELOPE_CONTENT {
                        input.advance(head);
                        self.section = Section::List { left: len };
                        continue;
                    }
                    let Some(body) = take(input, head, len)? else {
                        return Ok(None);
                    };
                    if let Section::List { left } = &mut self.section {
                        *left = left
                            .checked_sub(head as u64 + len)
                            .ok_or(BadFrame::NotProtobuf)?;
                        match number {
                            LIST_METADATA => {
                                self.version = ListMeta::decode(body)?.resource_version;
                            }
                            LIST_ITEM => return Ok(Some(body)),
                            _ => {}
                        }
                    }
                }
            }
        }
    }

    /// The list's version. A list that ended early would delete what it had not reached.
    pub(crate) fn finish(self) -> Result<String, BadFrame> {
        if self.section == Section::Done && !self.version.is_empty() {
            Ok(self.version)
        } else {
            Err(BadFrame::CutShort)
        }
    }
}

/// The start of a length-delimited field, the only kind that envelopes and lists have.
struct Field {
    number: u32,
    /// The bytes that its key and its length take.
    head: usize,
    len: u64,
}

impl Field {
    fn peek(input: &[u8]) -> Result<Option<Self>, BadFrame> {
        // Two varints have at most 20 bytes, and each ends in one below 128.
        if input.len() < 20 && input.iter().filter(|&&byte| byte < 0x80).count() < 2 {
            return Ok(None);
        }
        let mut rest = input;
        let key = decode_varint(&mut rest)?;
        let len = decode_varint(&mut rest)?;
        // A key is the field's number, and then three bits for its type.
        if key & 0b111 != WireType::LengthDelimited as u64 {
            return Err(BadFrame::NotProtobuf);
        }
        Ok(Some(Self {
            number: (key >> 3).try_into().unwrap_or(u32::MAX),
            head: input.len() - rest.len(),
            len,
        }))
    }
}

/// The `len` bytes after `head`, once they are there.
fn take(input: &mut BytesMut, head: usize, len: u64) -> Result<Option<Bytes>, BadFrame> {
    let len = usize::try_from(len)
        .ok()
        .filter(|_| len <= MAX_OBJECT)
        .ok_or(BadFrame::TooLarge(len))?;
    Ok((input.len() >= head + len).then(|| {
        input.advance(head);
        input.split_to(len).freeze()
    }))
}

/// One event of a watch.
pub(crate) struct Frame {
    pub event_type: EventType,
    pub object: Bytes,
}

pub(crate) enum EventType {
    /// Added or modified.
    Put,
    Deleted,
    /// Its object has only a resourceVersion.
    Bookmark,
    /// Its object is a `Status`.
    Error,
}

/// Takes the next event off the front of `input`, once all of it is there.
pub(crate) fn next_event(input: &mut BytesMut) -> Result<Option<Frame>, BadFrame> {
    let Some(&prefix) = input.first_chunk() else {
        return Ok(None);
    };
    if prefix.starts_with(b"{") {
        return Err(BadFrame::NotProtobuf);
    }
    let Some(frame) = take(input, prefix.len(), u32::from_be_bytes(prefix).into())? else {
        return Ok(None);
    };
    let event = WatchEvent::decode(frame)?;
    let event_type = match event.r#type.as_str() {
        "ADDED" | "MODIFIED" => EventType::Put,
        "BOOKMARK" => EventType::Bookmark,
        "ERROR" => EventType::Error,
        _ => EventType::Deleted,
    };
    let object = unwrap(event.object.raw)?;
    Ok(Some(Frame { event_type, object }))
}

/// The object in an envelope.
pub(crate) fn unwrap(mut bytes: Bytes) -> Result<Bytes, BadFrame> {
    if !bytes.starts_with(MAGIC) {
        return Err(BadFrame::NotProtobuf);
    }
    bytes.advance(MAGIC.len());
    Ok(Unknown::decode(bytes)?.raw)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn field(number: u32, body: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        prost::encoding::bytes::encode(number, &body.to_vec(), &mut bytes);
        bytes
    }

    fn list(items: &[Vec<u8>]) -> Vec<u8> {
        let items = items.iter().flat_map(|item| field(2, item));
        let raw: Vec<u8> = field(1, &field(2, b"42"))
            .into_iter()
            .chain(items)
            .collect();
        [MAGIC, &field(1, b"type"), &field(2, &raw)].concat()
    }

    fn read(bytes: &[u8], chunk: usize) -> Result<(Vec<Vec<u8>>, String), BadFrame> {
        let mut reader = ListReader::default();
        let mut input = BytesMut::new();
        let mut items = Vec::new();
        for chunk in bytes.chunks(chunk) {
            input.extend_from_slice(chunk);
            while let Some(item) = reader.next(&mut input)? {
                items.push(item.to_vec());
            }
        }
        Ok((items, reader.finish()?))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_list_reads_the_same_in_any_chunks_and_never_when_cut_short(
            items in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..300), 0..5),
            chunk in 1..400_usize,
            cut: usize,
        ) {
            let bytes = list(&items);
            prop_assert_eq!(read(&bytes, chunk).unwrap(), (items, "42".to_owned()));
            prop_assert!(matches!(read(&bytes[..cut % bytes.len()], chunk), Err(BadFrame::CutShort)));
        }
    }

    #[test]
    fn json_and_oversized_frames_are_refused_before_they_are_buffered() {
        assert!(matches!(
            read(br#"{"kind":"#, 9),
            Err(BadFrame::NotProtobuf)
        ));
        assert!(matches!(
            next_event(&mut br#"{"type":"#[..].into()),
            Err(BadFrame::NotProtobuf)
        ));
        assert!(matches!(
            next_event(&mut [2, 0, 0, 0][..].into()),
            Err(BadFrame::TooLarge(_))
        ));
    }
}
