//! A reply, written into the caller's buffer.
//!
//! Start with [`Reply::new`], [`push`](Reply::push) records in the order of their sections, and
//! [`finish`](Reply::finish). A record is written whole or not at all, so the reply is well formed
//! and within the client's size at every step.
//!
//! Most replies fit without compressing any name but the question's, and are much cheaper so. For
//! the others, [`retry_compressed`](Reply::retry_compressed) asks for a second pass.

use crate::codes::{AA, AD, CD, CLASS_CHAOS, CLASS_IN, DO, HEADER, OPCODE, QR, RA, RCODE, RD, TC};
use crate::cursor::POINTER;
use crate::edns::{EXTENDED_ERROR, NSID, OPTION_HEADER};
use crate::name::{split_label, wire_len};
use crate::question::{OPT_LEN, write_opt};
use crate::record::Layout;
use crate::{ExtendedError, Query, Rcode, Record, Section, Type};

const PLAIN_UDP: u16 = 512;
/// Node.js aborts at an answer to ANY with more than 256 records, and RFC 8482 allows a part.
const MAX_ANY: u16 = 64;
const MAX_POINTER: u16 = 0x3fff;
const TO_QUESTION: [u8; 2] = [POINTER, 12];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transport {
    Udp,
    Tcp,
}

/// The record did not fit, and neither will any later one.
#[derive(Debug, PartialEq, Eq)]
pub struct Full;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Compression {
    /// No name has been written but the question's.
    Pointless,
    Possible,
    On,
}

pub struct Reply<'a> {
    query: &'a Query<'a>,
    out: &'a mut Vec<u8>,
    transport: Transport,
    /// For records: the OPT's room is already taken off.
    limit: usize,
    flags: u16,
    counts: [u16; 3],
    full: bool,
    compression: Compression,
    /// Whether any record did not fit, even an optional one.
    overflowed: bool,
    /// Offset and uncompressed length of the names that later ones can point to.
    targets: [(u16, u8); 48],
    target_count: usize,
}

impl<'a> Reply<'a> {
    /// A buffer of this capacity never grows for a reply of up to [`crate::MAX_UDP`] bytes: there is room
    /// for the record that is written and then taken back.
    pub const UDP_CAPACITY: usize = 2560;

    /// A reply that on UDP is as large as the client offers, up to `max_udp`.
    #[inline]
    pub fn new(
        query: &'a Query<'a>,
        transport: Transport,
        max_udp: u16,
        out: &'a mut Vec<u8>,
    ) -> Self {
        let size = match transport {
            Transport::Udp => query.udp_size.unwrap_or(0).min(max_udp).max(PLAIN_UDP),
            Transport::Tcp => u16::MAX,
        };
        out.clear();
        out.extend_from_slice(&[0; HEADER]);
        out.extend_from_slice(query.as_asked);
        Self {
            query,
            out,
            transport,
            limit: usize::from(size) - query.udp_size.map_or(0, |_| OPT_LEN),
            flags: 0,
            counts: [0; 3],
            full: false,
            // The addresses beside SRV records repeat their targets.
            compression: if query.question.qtype == Type::SRV {
                Compression::On
            } else {
                Compression::Pointless
            },
            overflowed: false,
            targets: [(0, 0); _],
            target_count: 0,
        }
    }

    /// Takes back every record and flag.
    pub fn clear(&mut self) {
        self.out.truncate(HEADER + self.query.as_asked.len());
        self.flags = 0;
        self.counts = [0; 3];
        self.full = false;
        self.target_count = 0;
    }

    /// If compression would let more fit, this clears the reply, turns it on and returns true.
    #[inline]
    pub fn retry_compressed(&mut self) -> bool {
        let retry = self.overflowed && self.compression == Compression::Possible;
        if retry {
            self.clear();
            self.compression = Compression::On;
        }
        retry
    }

    /// Whether any record has not fitted, even an optional one.
    pub fn has_overflowed(&self) -> bool {
        self.overflowed
    }

    pub fn set_authoritative(&mut self) {
        self.flags |= AA;
    }

    /// Says that records are missing, on any transport.
    pub fn set_truncated(&mut self) {
        self.flags |= TC;
    }

    /// Sets AD, if the client understands it.
    pub fn set_authentic(&mut self) {
        if self.query.wants_authentic() {
            self.flags |= AD;
        }
    }

    /// Adds a record that the client needs. Where it does not fit, a UDP client is told to use TCP.
    /// An answer to ANY is full at 64 records, on TCP too, and so without TC.
    #[inline]
    pub fn push(&mut self, section: Section, record: Record<'_>) -> Result<(), Full> {
        if self.query.question.qtype == Type::ANY && self.counts.iter().sum::<u16>() >= MAX_ANY {
            self.overflowed = true;
            return Err(Full);
        }
        let written = self.write(section, record);
        self.overflowed |= written.is_err();
        if written.is_err() && self.transport == Transport::Udp {
            self.flags |= TC;
        }
        written
    }

    /// Answers a query that [asks for the server's identity](Query::asks_for_identity).
    pub fn push_identity(&mut self, identity: &str) {
        let len = u8::try_from(identity.len()).unwrap_or(u8::MAX);
        self.out.extend(TO_QUESTION);
        let fields = [Type::TXT.0, CLASS_CHAOS, 0, 0, u16::from(len) + 1];
        self.out.extend(fields.map(u16::to_be_bytes).as_flattened());
        self.out.push(len);
        self.out.extend(identity.bytes().take(len.into()));
        self.counts = [1, 0, 0];
    }

    /// Adds the records that `write` pushes if all of them fit, and else none and no TC (RFC 2181, 9).
    pub fn optional(
        &mut self,
        write: impl FnOnce(&mut Self) -> Result<(), Full>,
    ) -> Result<(), Full> {
        let before = (
            self.out.len(),
            self.counts,
            self.flags,
            self.full,
            self.target_count,
        );
        write(self).inspect_err(|Full| {
            let len;
            (len, self.counts, self.flags, self.full, self.target_count) = before;
            self.out.truncate(len);
        })
    }

    /// Completes the message in the buffer. A client that speaks EDNS also gets `errors`, and one
    /// that asks for NSID gets `identity`. Those take only the room that the records have left, so
    /// an error may lose its text.
    #[inline]
    pub fn finish<'e>(
        &mut self,
        rcode: Rcode,
        errors: impl IntoIterator<Item = ExtendedError<'e>>,
        identity: &str,
    ) {
        let [answers, authorities, mut additionals] = self.counts;
        if self.query.udp_size.is_some() {
            let dnssec_ok = if self.query.question.dnssec_ok { DO } else { 0 };
            write_opt(self.out, u32::from(rcode.0 >> 4) << 24 | dnssec_ok);
            additionals += 1;
            let start = self.out.len();
            for ExtendedError { code, text } in errors {
                let code = code.to_be_bytes();
                let _ = self
                    .write_option(start, EXTENDED_ERROR, &code, text)
                    .or_else(|Full| self.write_option(start, EXTENDED_ERROR, &code, ""));
            }
            if self.query.wants_nsid && !identity.is_empty() {
                let _ = self.write_option(start, NSID, &[], identity);
            }
        }
        let flags = QR | RA | self.query.flags & (OPCODE | RD | CD) | self.flags | rcode.0 & RCODE;
        let questions = u16::from(!self.query.as_asked.is_empty());
        let words = [
            self.query.id,
            flags,
            questions,
            answers,
            authorities,
            additionals,
        ];
        if let Some(header) = self.out.first_chunk_mut::<HEADER>() {
            header.copy_from_slice(words.map(u16::to_be_bytes).as_flattened());
        }
    }

    /// Appends an option to the OPT record, whose data begins at `start`.
    fn write_option(
        &mut self,
        start: usize,
        code: u16,
        fixed: &[u8],
        text: &str,
    ) -> Result<(), Full> {
        let len = fixed.len() + text.len();
        let end = self.out.len() + OPTION_HEADER + len;
        if end > self.limit + OPT_LEN {
            return Err(Full);
        }
        let as_field = |len: usize| u16::try_from(len).map(u16::to_be_bytes).or(Err(Full));
        self.out.extend(code.to_be_bytes());
        self.out.extend(as_field(len)?);
        self.out.extend(fixed);
        self.out.extend(text.bytes());
        let opt_len = self.out.get_mut(start - 2..start).ok_or(Full)?;
        opt_len.copy_from_slice(&as_field(end - start)?);
        Ok(())
    }

    #[inline]
    fn write(&mut self, section: Section, record: Record<'_>) -> Result<(), Full> {
        let start = self.out.len();
        // Compression saves less than this on the two names that data can hold.
        self.full |= start + record.rdata.len() > self.limit + 512;
        if self.full {
            return Err(Full);
        }
        if record.owner == self.query.question.name.as_bytes() {
            self.out.extend_from_slice(&TO_QUESTION);
        } else if self.compression == Compression::On {
            self.write_name(record.owner);
        } else {
            self.compression = Compression::Possible;
            self.out.extend_from_slice(record.owner);
        }
        let [t0, t1] = record.rtype.0.to_be_bytes();
        let [c0, c1] = CLASS_IN.to_be_bytes();
        let [l0, l1, l2, l3] = record.ttl.to_be_bytes();
        self.out
            .extend_from_slice(&[t0, t1, c0, c1, l0, l1, l2, l3, 0, 0]);
        let data_start = self.out.len();
        if self.compression == Compression::On {
            self.write_data(record);
        } else {
            if Layout::of(record.rtype).compress {
                self.compression = Compression::Possible;
            }
            self.out.extend_from_slice(record.rdata);
        }

        let len = u16::try_from(self.out.len() - data_start)
            .ok()
            .filter(|_| self.out.len() <= self.limit);
        let (Some(len), Some(field)) = (len, self.out.get_mut(data_start - 2..data_start)) else {
            self.out.truncate(start);
            self.full = true;
            return Err(Full);
        };
        field.copy_from_slice(&len.to_be_bytes());
        if let Some(count) = self.counts.get_mut(section as usize) {
            *count += 1;
        }
        Ok(())
    }

    fn write_data(&mut self, record: Record<'_>) {
        let layout = Layout::of(record.rtype);
        let (fixed, mut rest) = record
            .rdata
            .split_at_checked(layout.skip)
            .unwrap_or((&[], record.rdata));
        self.out.extend_from_slice(fixed);
        if layout.compress {
            for _ in 0..layout.names {
                let Some((name, after)) = wire_len(rest).and_then(|len| rest.split_at_checked(len))
                else {
                    break;
                };
                self.write_name(name);
                rest = after;
            }
        } else if record.rtype == Type::SRV {
            // Never compressed itself (RFC 2782), but its addresses can point here.
            self.learn_question();
            self.learn(self.out.len(), rest.len());
        }
        self.out.extend_from_slice(rest);
    }

    fn write_name(&mut self, mut name: &[u8]) {
        self.learn_question();
        while let Some((label, rest)) = split_label(name) {
            let mut targets = self.targets.iter().take(self.target_count);
            let same =
                |&&(at, len): &&(u16, u8)| usize::from(len) == name.len() && self.spells(at, name);
            if let Some((at, _)) = targets.find(same) {
                return self
                    .out
                    .extend_from_slice(&(at | !MAX_POINTER).to_be_bytes());
            }
            self.learn(self.out.len(), name.len());
            self.out
                .extend_from_slice(name.get(..=label.len()).unwrap_or_default());
            name = rest;
        }
        self.out.push(0);
    }

    fn learn_question(&mut self) {
        if self.target_count == 0 {
            let name = &self.query.question.name;
            for suffix in name.suffixes().take(16) {
                self.learn(HEADER + name.as_bytes().len() - suffix.len(), suffix.len());
            }
        }
    }

    fn learn(&mut self, at: usize, len: usize) {
        if let (Ok(at @ ..=MAX_POINTER), Ok(len)) = (u16::try_from(at), u8::try_from(len))
            && let Some(slot) = self.targets.get_mut(self.target_count)
        {
            *slot = (at, len);
            self.target_count += 1;
        }
    }

    /// Whether the name written at `at` is `name`, letter case included: data keeps its spelling.
    fn spells(&self, mut at: u16, mut name: &[u8]) -> bool {
        let mut written = self.out.get(at.into()..).unwrap_or_default();
        while !written.starts_with(name) {
            match (written, split_label(written), split_label(name)) {
                (&[high @ POINTER..=u8::MAX, low, ..], ..) => {
                    at = u16::from_be_bytes([high, low]) & MAX_POINTER;
                    written = self.out.get(at.into()..).unwrap_or_default();
                }
                (_, Some(ours), Some(theirs)) if ours.0 == theirs.0 => {
                    (written, name) = (ours.1, theirs.1);
                }
                _ => return false,
            }
        }
        true
    }
}
