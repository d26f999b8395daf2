//! Bounds-checked reading of a message. `None` means that the message is malformed.

use crate::Type;
use crate::name::{MAX_NAME, split_label};

pub(crate) const POINTER: u8 = 0xc0;

#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    message: &'a [u8],
    at: usize,
}

pub(crate) struct Header {
    pub id: u16,
    pub flags: u16,
    pub questions: u16,
    /// Answer, authority and additional.
    pub counts: [u16; 3],
}

/// What follows a record's owner.
pub(crate) struct Fields<'a> {
    pub rtype: Type,
    pub class: u16,
    pub ttl: u32,
    /// Ends where the record ends, and can still follow pointers to what came before.
    pub rdata: Cursor<'a>,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(message: &'a [u8]) -> Self {
        Self { message, at: 0 }
    }

    #[inline]
    pub(crate) fn rest(&self) -> &'a [u8] {
        self.message.get(self.at..).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        let taken = self.rest().get(..len)?;
        self.at += len;
        Some(taken)
    }

    #[inline]
    pub(crate) fn u16(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes(self.take(2)?.try_into().ok()?))
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.take(4)?.try_into().ok()?))
    }

    #[inline]
    pub(crate) fn header(&mut self) -> Option<Header> {
        Some(Header {
            id: self.u16()?,
            flags: self.u16()?,
            questions: self.u16()?,
            counts: [self.u16()?, self.u16()?, self.u16()?],
        })
    }

    #[inline]
    pub(crate) fn fields(&mut self) -> Option<Fields<'a>> {
        let rtype = Type(self.u16()?);
        let class = self.u16()?;
        let ttl = self.u32()?;
        let len = self.u16()?;
        let start = self.at;
        self.take(len.into())?;
        Some(Fields {
            rtype,
            class,
            ttl,
            rdata: Self {
                message: self.message.get(..self.at)?,
                at: start,
            },
        })
    }

    /// The code and the data of one option of an OPT record.
    #[inline]
    pub(crate) fn option(&mut self) -> Option<(u16, &'a [u8])> {
        let code = self.u16()?;
        let len = self.u16()?;
        Some((code, self.take(len.into())?))
    }

    /// Steps over a name without following its pointer.
    pub(crate) fn skip_name(&mut self) -> Option<()> {
        while let Some((label, _)) = split_label(self.rest()) {
            self.at += 1 + label.len();
        }
        match self.take(1)? {
            [0] => Some(()),
            [POINTER..=u8::MAX] => self.take(1).map(drop),
            _ => None,
        }
    }

    /// Appends a name to `out`, uncompressed.
    pub(crate) fn name(&mut self, out: &mut Vec<u8>) -> Option<()> {
        let start = out.len();
        let mut reader = self.clone();
        self.skip_name()?;
        // A name has at most 127 labels, each of which may sit behind a pointer. More is a loop.
        for _ in 0..MAX_NAME {
            match *reader.rest().first()? {
                POINTER..=u8::MAX => reader.at = usize::from(reader.u16()? & 0x3fff),
                0 => {
                    out.push(0);
                    return (out.len() - start <= MAX_NAME).then_some(());
                }
                _ => out.extend_from_slice(reader.take(1 + split_label(reader.rest())?.0.len())?),
            }
        }
        None
    }
}
