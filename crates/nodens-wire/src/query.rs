//! A client's query, read in place.

use crate::codes::{AD, CD, CLASS_CHAOS, CLASS_IN, DO, HEADER, OPCODE, QR};
use crate::cursor::{Cursor, Header};
use crate::edns::NSID;
use crate::{Name, Question, Rcode, Reason, Type};

const CLASS_ANY: u16 = 255;

/// A message that deserves a reply.
pub struct Query<'a> {
    /// The root and type 0 where the message has no readable question.
    pub question: Question,
    pub(crate) id: u16,
    pub(crate) flags: u16,
    /// The question section, in the client's letter case. Empty if it could not be read.
    pub(crate) as_asked: &'a [u8],
    /// The size in the client's OPT record.
    pub(crate) udp_size: Option<u16>,
    pub(crate) wants_nsid: bool,
    class: u16,
    rejection: Option<Rejection>,
}

/// Why a message is not a plain query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    Malformed,
    NotImplemented,
    EdnsVersion,
    ZoneTransfer,
    ForeignClass,
}

impl Rejection {
    pub fn reason(self) -> Reason {
        match self {
            Self::Malformed => Reason::Malformed,
            Self::NotImplemented => Reason::NotImplemented,
            Self::EdnsVersion => Reason::EdnsVersion,
            Self::ZoneTransfer => Reason::ZoneTransfer,
            Self::ForeignClass => Reason::ForeignClass,
        }
    }

    pub fn rcode(self) -> Rcode {
        self.reason().rcode().unwrap_or(Rcode::FORMERR)
    }
}

impl<'a> Query<'a> {
    /// `None` means that no reply is sent: a fragment of a header has no id to answer to, and answering a
    /// response could bounce between two servers for ever.
    #[inline]
    pub fn parse(packet: &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor::new(packet);
        let header = cursor.header().filter(|header| header.flags & QR == 0)?;
        let mut query = Self {
            question: Question::new(Name::ROOT, Type(0)),
            id: header.id,
            flags: header.flags,
            as_asked: &[],
            udp_size: None,
            wants_nsid: false,
            class: 0,
            rejection: None,
        };
        query.question.checking_disabled = header.flags & CD != 0;
        let body = query.read_body(&header, packet, cursor);
        query.rejection = match body {
            _ if header.flags & OPCODE != 0 => Some(Rejection::NotImplemented),
            None => Some(Rejection::Malformed),
            Some(Body { edns_version: 1.. }) => Some(Rejection::EdnsVersion),
            Some(_) => match query.question.qtype {
                Type::AXFR | Type::IXFR => Some(Rejection::ZoneTransfer),
                Type::MAILA | Type::MAILB => Some(Rejection::NotImplemented),
                Type::OPT | Type::TSIG => Some(Rejection::Malformed),
                _ if header.questions != 1 || header.counts[..2] != [0, 0] => {
                    Some(Rejection::Malformed)
                }
                _ if !matches!(query.class, CLASS_IN | CLASS_ANY) => Some(Rejection::ForeignClass),
                _ => None,
            },
        };
        Some(query)
    }

    /// Set if the only reply is an error.
    pub fn rejection(&self) -> Option<Rejection> {
        self.rejection
    }

    /// Whether it is `id.server` CH TXT (RFC 4892, 2.2), which a server may answer in spite of its class.
    pub fn has_edns(&self) -> bool {
        self.udp_size.is_some()
    }

    pub fn asks_for_identity(&self) -> bool {
        self.rejection == Some(Rejection::ForeignClass)
            && self.class == CLASS_CHAOS
            && self.question.qtype == Type::TXT
            && self.question.name.as_bytes() == b"\x02id\x06server\0"
    }

    /// Whether the client understands the AD bit (RFC 6840, 5.8).
    pub(crate) fn wants_authentic(&self) -> bool {
        self.flags & AD != 0 || self.question.dnssec_ok
    }

    #[inline]
    fn read_body(
        &mut self,
        header: &Header,
        packet: &'a [u8],
        mut cursor: Cursor<'a>,
    ) -> Option<Body> {
        let mut body = Body { edns_version: 0 };
        if header.questions == 1 {
            // Nothing comes before the question that a pointer in it could mean.
            self.question.name = Name::from_wire(cursor.rest())?;
            let len = cursor.take(self.question.name.as_bytes().len())?.len();
            self.question.qtype = Type(cursor.u16()?);
            self.class = cursor.u16()?;
            self.as_asked = packet.get(HEADER..HEADER + len + 4)?;
        } else {
            for _ in 0..header.questions {
                cursor.skip_name()?;
                cursor.u32()?;
            }
        }
        for _ in 0..header.counts.into_iter().map(u32::from).sum() {
            let at_root = cursor.rest().first() == Some(&0);
            cursor.skip_name()?;
            let mut record = cursor.fields()?;
            if record.rtype == Type::OPT {
                // RFC 6891, 6.1.1 and 6.1.2: one OPT, owned by the root.
                if self.udp_size.replace(record.class).is_some() || !at_root {
                    return None;
                }
                self.question.dnssec_ok = record.ttl & DO != 0;
                body.edns_version = record.ttl.to_be_bytes()[1];
                while body.edns_version == 0 && !record.rdata.rest().is_empty() {
                    let (option, _) = record.rdata.option()?;
                    self.wants_nsid |= option == NSID;
                }
            }
        }
        Some(body)
    }
}

struct Body {
    edns_version: u8,
}
