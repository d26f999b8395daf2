//! An upstream's response, checked against its question and kept in a form that any reply can take.

use crate::codes::{AA, AD, CLASS_IN, OPCODE, QR, RCODE, TC};
use crate::cursor::{Cursor, Fields};
use crate::edns::ExtendedErrors;
use crate::record::Layout;
use crate::{ExtendedError, Name, Question, Rcode, Record, Section, Type};

/// More CNAMEs than any resolver follows.
const MAX_CHAIN: usize = 32;
const SECTIONS: [Section; 3] = [Section::Answer, Section::Authority, Section::Additional];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub rcode: Rcode,
    pub authentic: bool,
    pub kind: AnswerKind,
    /// It had TC, and holds the whole records that came.
    pub truncated: bool,
    authoritative: bool,
    /// Per record: section, owner length (0 for the name asked), owner, type, TTL, data length, data.
    records: Box<[u8]>,
    errors: ExtendedErrors,
}

/// What an answer proves, and so whether it may be cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnswerKind {
    /// Records of the type asked, at the name asked or at the end of its CNAMEs.
    Positive,
    /// NXDOMAIN or NODATA, with the SOA that says for how long (RFC 2308, 5).
    Negative,
    /// A failure, a referral, an unfinished chain, or a negative answer without a SOA.
    Incomplete,
}

/// Whose records an answer section may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owners {
    /// Those of the name asked, and of the names that its CNAMEs lead to. Others are dropped.
    Asked,
    /// After a `rewrite`, CoreDNS may answer under the new name. musl and Go take such records.
    /// Older releases, such as 1.8.4, even leave the new name in the question.
    Any,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadAnswer {
    #[error("it answers another question")]
    Unrelated,
    #[error("it is malformed")]
    Malformed,
}

impl Answer {
    /// An answer with no records.
    pub fn empty(rcode: Rcode) -> Self {
        Self {
            rcode,
            authentic: false,
            kind: AnswerKind::Incomplete,
            truncated: false,
            authoritative: false,
            records: Box::default(),
            errors: ExtendedErrors::default(),
        }
    }

    /// Reads the response to `question`, which was sent with `id`.
    pub fn parse(packet: &[u8], id: u16, question: &Question) -> Result<Self, BadAnswer> {
        Self::parse_with(packet, id, question, Owners::Asked)
    }

    pub fn parse_with(
        packet: &[u8],
        id: u16,
        question: &Question,
        owners: Owners,
    ) -> Result<Self, BadAnswer> {
        let mut cursor = Cursor::new(packet);
        let header = cursor
            .header()
            .filter(|header| header.id == id && header.flags & QR != 0);
        let header = header.ok_or(BadAnswer::Unrelated)?;
        let mut rcode = Rcode(header.flags & RCODE);
        let truncated = header.flags & TC != 0;
        let has_no_question = header.questions == 0 || cursor.rest().is_empty();
        let is_ours = header.questions == 1
            && header.flags & OPCODE == 0
            && match owners {
                Owners::Asked => repeats(&mut cursor, question) == Some(true),
                Owners::Any => cursor.skip_name().and_then(|()| cursor.take(4)).is_some(),
            };
        let errors = is_ours.then(|| extended_errors(cursor.clone(), header.counts));
        let errors = errors.flatten().unwrap_or_default();
        // Servers refuse in many shapes, and a refusal has no records to forge. So its id is enough.
        if rcode.is_failure() {
            return Ok(Self {
                errors,
                ..Self::empty(rcode)
            });
        }
        // Records count only under our own question (RFC 5452, 9.1).
        if has_no_question {
            return Err(BadAnswer::Malformed);
        } else if !is_ours {
            return Err(BadAnswer::Unrelated);
        }

        let mut records = Vec::with_capacity(packet.len());
        let mut owner = Vec::new();
        let mut rdata = Vec::new();
        'sections: for (section, count) in SECTIONS.into_iter().zip(header.counts) {
            for _ in 0..count {
                let (rtype, class, ttl) = match read(&mut cursor, &mut owner, &mut rdata) {
                    Some(fields) => fields,
                    None if truncated => break 'sections,
                    None => return Err(BadAnswer::Malformed),
                };
                if rtype == Type::OPT {
                    rcode.0 |= u16::from(ttl.to_be_bytes()[0]) << 4;
                } else if class == CLASS_IN && rtype != Type::TSIG {
                    // RFC 2181, 8: a TTL with the top bit set counts as 0.
                    let ttl = if ttl.cast_signed() < 0 { 0 } else { ttl };
                    store(
                        &mut records,
                        &question.name,
                        section,
                        Record {
                            owner: &owner,
                            rtype,
                            ttl,
                            rdata: &rdata,
                        },
                    );
                }
            }
        }
        if rcode.is_failure() {
            // An extended code speaks of the hop to the upstream, and a client may have no OPT for it.
            return Ok(Self {
                errors,
                ..Self::empty(Rcode::SERVFAIL)
            });
        }
        let whole = Self {
            records: records.into(),
            authentic: header.flags & AD != 0 && !truncated,
            truncated,
            errors,
            authoritative: header.flags & AA != 0,
            ..Self::empty(rcode)
        };
        Ok(whole.narrowed_to(question, owners))
    }

    /// The records in order, with `asked` as the owner of those that the name asked owns.
    #[inline]
    pub fn records<'a>(
        &'a self,
        asked: &'a Name,
    ) -> impl Iterator<Item = (Section, Record<'a>)> + Clone {
        let mut cursor = Cursor::new(&self.records);
        std::iter::from_fn(move || {
            let [section, owner_len] = cursor.u16()?.to_be_bytes();
            let owner = if owner_len == 0 {
                asked.as_bytes()
            } else {
                cursor.take(owner_len.into())?
            };
            let rtype = Type(cursor.u16()?);
            let ttl = cursor.u32()?;
            let len = cursor.u16()?;
            Some((
                *SECTIONS.get(usize::from(section))?,
                Record {
                    owner,
                    rtype,
                    ttl,
                    rdata: cursor.take(len.into())?,
                },
            ))
        })
    }

    /// Whether it only names other servers to ask, and so is no NODATA (RFC 2308, 2.2).
    pub fn is_referral(&self) -> bool {
        let records = self.records(&Name::ROOT);
        let is_delegation = |(section, record): (Section, Record<'_>)| {
            section == Section::Authority && record.rtype == Type::NS
        };
        self.rcode == Rcode::NOERROR
            && self.kind == AnswerKind::Incomplete
            && !self.authoritative
            && records
                .clone()
                .all(|(section, _)| section != Section::Answer)
            && records.clone().any(is_delegation)
    }

    /// The first few Extended DNS Errors that came with it.
    pub fn extended_errors(&self) -> impl Iterator<Item = ExtendedError<'_>> {
        self.errors.iter()
    }

    /// The lowest TTL, which is how long the whole answer holds.
    pub fn ttl(&self) -> u32 {
        self.records(&Name::ROOT)
            .map(|(_, record)| record.ttl)
            .min()
            .unwrap_or(0)
    }

    /// The bytes that it keeps on the heap.
    pub fn size(&self) -> usize {
        self.records.len() + self.errors.size()
    }

    /// Drops answer records that have nothing to do with the question, puts the others in order,
    /// and decides the answer's kind.
    fn narrowed_to(self, question: &Question, owners: Owners) -> Self {
        let all = self.records(&question.name);
        let answers = all
            .clone()
            .filter(|(section, _)| *section == Section::Answer)
            .map(|(_, record)| record);
        let mut chain = vec![question.name.as_bytes()];
        if owners == Owners::Any
            && !answers.clone().any(|record| owns(chain.last(), &record))
            && let Some(first) = answers.clone().next()
        {
            chain = vec![first.owner];
        }
        while !matches!(question.qtype, Type::CNAME | Type::ANY) && chain.len() < MAX_CHAIN {
            let next = answers
                .clone()
                .find(|record| record.rtype == Type::CNAME && owns(chain.last(), record));
            let Some(cname) = next else { break };
            chain.push(cname.rdata);
        }
        let wanted =
            |record: Record<'_>| question.qtype == record.rtype || question.qtype == Type::ANY;
        let positive = self.rcode == Rcode::NOERROR
            && answers
                .clone()
                .any(|record| wanted(record) && owns(chain.last(), &record));

        let mut kind = if positive {
            AnswerKind::Positive
        } else {
            AnswerKind::Incomplete
        };
        let mut kept = Vec::new();
        for (section, mut record) in all {
            let related = owners == Owners::Any
                || matches!(record.rtype, Type::DNAME | Type::RRSIG)
                || chain.iter().any(|name| owns(Some(name), &record));
            if section == Section::Answer && !related {
                continue;
            }
            if let (false, Section::Authority, Type::SOA, Some(&minimum)) =
                (positive, section, record.rtype, record.rdata.last_chunk())
            {
                record.ttl = record.ttl.min(u32::from_be_bytes(minimum));
                kind = AnswerKind::Negative;
            }
            kept.push((section, record));
        }
        // glibc reads an answer once, from the name asked onwards.
        kept.sort_by_cached_key(|(section, record)| {
            let place = (*section == Section::Answer).then(|| place_in(&chain, record));
            (*section, place)
        });
        unify_sets(&mut kept);
        let mut records = Vec::with_capacity(self.records.len());
        for (section, record) in kept {
            store(&mut records, &question.name, section, record);
        }
        Self {
            kind,
            records: records.into(),
            errors: self.errors.clone(),
            ..self
        }
    }
}

/// What an answer record is sorted by: the first name of `chain` that it speaks of, a DNAME before
/// the CNAME that it makes, and signatures after the sets.
fn place_in(chain: &[&[u8]], record: &Record<'_>) -> (usize, bool, bool, Type) {
    let is_above = |name: &&[u8]| {
        let front = name.len().saturating_sub(record.owner.len());
        front > 0 && name.split_at(front).1.eq_ignore_ascii_case(record.owner)
    };
    let own = chain.iter().position(|name| owns(Some(name), record));
    let link = own.or_else(|| chain.iter().position(is_above));
    (
        link.unwrap_or(chain.len()),
        own.is_some(),
        record.rtype == Type::RRSIG,
        record.rtype,
    )
}

/// Gives the records of each set its lowest TTL (RFC 2181, 5.2), and one spelling of its owner.
fn unify_sets(records: &mut [(Section, Record<'_>)]) {
    type Entry<'a> = (Section, Record<'a>);
    let by_set = |(a_section, a): &Entry<'_>, (b_section, b): &Entry<'_>| {
        let by_type = (a_section, a.rtype).cmp(&(b_section, b.rtype));
        let [a_owner, b_owner] =
            [a, b].map(|record| record.owner.iter().map(u8::to_ascii_lowercase));
        // The plain comparison is much the cheaper, and settles nearly every pair of a large set.
        if a.owner == b.owner {
            by_type
        } else {
            by_type.then_with(|| a_owner.cmp(b_owner))
        }
    };
    // Each signature has the TTL of the set that it covers (RFC 4034, 3).
    let mut sorted: Vec<_> = records
        .iter_mut()
        .filter(|(_, record)| record.rtype != Type::RRSIG)
        .collect();
    sorted.sort_by(|a, b| by_set(a, b));
    for members in sorted.chunk_by_mut(|a, b| by_set(a, b).is_eq()) {
        let lowest = members.iter().map(|(_, record)| (record.ttl, record.owner));
        let Some((ttl, owner)) = lowest.min() else {
            continue;
        };
        for (_, record) in members {
            record.ttl = ttl;
            record.owner = owner;
        }
    }
}

/// The Extended DNS Errors in the OPT record. `cursor` stands after the question.
fn extended_errors(mut cursor: Cursor<'_>, counts: [u16; 3]) -> Option<ExtendedErrors> {
    for _ in 0..counts.into_iter().map(u32::from).sum() {
        cursor.skip_name()?;
        let record = cursor.fields()?;
        if record.rtype == Type::OPT {
            return Some(ExtendedErrors::read(record.rdata.rest()));
        }
    }
    None
}

fn owns(name: Option<&&[u8]>, record: &Record<'_>) -> bool {
    name.is_some_and(|name| *name == record.owner || name.eq_ignore_ascii_case(record.owner))
}

fn repeats(cursor: &mut Cursor<'_>, question: &Question) -> Option<bool> {
    let name = question.name.as_bytes();
    let same_name = cursor.take(name.len())?.eq_ignore_ascii_case(name);
    Some(same_name && cursor.u16()? == question.qtype.0 && cursor.u16()? == CLASS_IN)
}

/// Reads one record, with its names uncompressed, and returns its type, class and TTL.
fn read(
    cursor: &mut Cursor<'_>,
    owner: &mut Vec<u8>,
    data: &mut Vec<u8>,
) -> Option<(Type, u16, u32)> {
    owner.clear();
    data.clear();
    cursor.name(owner)?;
    let Fields {
        rtype,
        class,
        ttl,
        mut rdata,
    } = cursor.fields()?;
    let layout = Layout::of(rtype);
    data.extend(rdata.take(layout.skip)?);
    for _ in 0..layout.strings {
        data.extend(rdata.take(1 + usize::from(*rdata.rest().first()?))?);
    }
    for _ in 0..layout.names {
        rdata.name(data)?;
    }
    let tail = rdata.rest();
    data.extend(tail);
    let well_formed = match rtype {
        Type::A => tail.len() == 4,
        Type::AAAA => tail.len() == 16,
        Type::SOA => tail.len() == 20,
        _ => tail.is_empty() || !(layout.compress || rtype == Type::SRV),
    };
    (well_formed && u16::try_from(data.len()).is_ok()).then_some((rtype, class, ttl))
}

#[expect(
    clippy::cast_possible_truncation,
    reason = "`read` has checked both lengths"
)]
fn store(records: &mut Vec<u8>, asked: &Name, section: Section, record: Record<'_>) {
    let owner = if record.owner.eq_ignore_ascii_case(asked.as_bytes()) {
        &[]
    } else {
        record.owner
    };
    records.extend([section as u8, owner.len() as u8]);
    records.extend(owner);
    records.extend(record.rtype.0.to_be_bytes());
    records.extend(record.ttl.to_be_bytes());
    records.extend((record.rdata.len() as u16).to_be_bytes());
    records.extend(record.rdata);
}
