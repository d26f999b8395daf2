//! One resource record of class IN.

use std::fmt;

use hickory_proto::rr::RData;
use hickory_proto::serialize::binary::{BinDecoder, Restrict};

use crate::{Name, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Answer,
    Authority,
    Additional,
}

/// Its names, in `owner` and in `rdata`, are uncompressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub owner: &'a [u8],
    pub rtype: Type,
    pub ttl: u32,
    pub rdata: &'a [u8],
}

impl Record<'_> {
    /// The data as it stands in a zone file.
    pub fn data(&self) -> String {
        let len = Restrict::new(u16::try_from(self.rdata.len()).unwrap_or(u16::MAX));
        match RData::read(&mut BinDecoder::new(self.rdata), self.rtype.0.into(), len) {
            Ok(RData::TXT(text)) => format!("{:?}", text.to_string()),
            Ok(data) => data.to_string().replace(char::is_control, "?"),
            Err(_) => format!("\\# {}", self.rdata.len()),
        }
    }
}

/// A line of a zone file.
impl fmt::Display for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let owner = Name::from_wire(self.owner).unwrap_or(Name::ROOT);
        write!(f, "{owner} {} IN {} {}", self.ttl, self.rtype, self.data())
    }
}

/// Where the names stand in the data of a type.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    /// Fixed bytes at the start.
    pub skip: usize,
    /// Character strings after those.
    pub strings: usize,
    pub names: usize,
    /// Only the types of RFC 1035 may be sent compressed; others must be accepted so (RFC 3597, 4).
    pub compress: bool,
}

impl Layout {
    #[inline]
    pub(crate) fn of(rtype: Type) -> Self {
        let (skip, strings, names) = match rtype.0 {
            2..=5 | 7..=9 | 12 | 30 | 39 => (0, 0, 1), // NS, MD, MF, CNAME, MB, MG, MR, PTR, NXT, DNAME
            6 | 14 | 17 => (0, 0, 2),                  // SOA, MINFO, RP
            15 | 18 | 21 | 36 => (2, 0, 1),            // MX, AFSDB, RT, KX
            24 => (18, 0, 1),                          // SIG
            26 => (2, 0, 2),                           // PX
            33 => (6, 0, 1),                           // SRV
            35 => (4, 3, 1),                           // NAPTR
            _ => (0, 0, 0),
        };
        Self {
            skip,
            strings,
            names,
            compress: names > 0 && rtype.0 <= 15,
        }
    }
}
