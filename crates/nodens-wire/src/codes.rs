//! Record types, response codes and header bits.

use std::fmt;
use std::str::FromStr;

use hickory_proto::rr::RecordType;

pub(crate) const HEADER: usize = 12;
pub(crate) const CLASS_IN: u16 = 1;
pub(crate) const CLASS_CHAOS: u16 = 3;

pub(crate) const QR: u16 = 0x8000;
pub(crate) const OPCODE: u16 = 0x7800;
pub(crate) const AA: u16 = 0x0400;
pub(crate) const TC: u16 = 0x0200;
pub(crate) const RD: u16 = 0x0100;
pub(crate) const RA: u16 = 0x0080;
pub(crate) const AD: u16 = 0x0020;
pub(crate) const CD: u16 = 0x0010;
pub(crate) const RCODE: u16 = 0x000f;
/// In the TTL field of an OPT record.
pub(crate) const DO: u32 = 0x8000;

/// A record type or a query type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Type(pub u16);

impl Type {
    pub const A: Self = Self(1);
    pub const NS: Self = Self(2);
    pub const CNAME: Self = Self(5);
    pub const SOA: Self = Self(6);
    pub const PTR: Self = Self(12);
    pub const HINFO: Self = Self(13);
    pub const TXT: Self = Self(16);
    pub const AAAA: Self = Self(28);
    pub const SRV: Self = Self(33);
    pub const SVCB: Self = Self(64);
    pub const HTTPS: Self = Self(65);
    pub const ANY: Self = Self(255);
    pub(crate) const DNAME: Self = Self(39);
    pub(crate) const OPT: Self = Self(41);
    pub(crate) const RRSIG: Self = Self(46);
    pub(crate) const TSIG: Self = Self(250);
    pub(crate) const IXFR: Self = Self(251);
    pub(crate) const AXFR: Self = Self(252);
    pub(crate) const MAILB: Self = Self(253);
    pub(crate) const MAILA: Self = Self(254);
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match RecordType::from(self.0) {
            RecordType::Unknown(_) | RecordType::ZERO => f.pad(&format!("TYPE{}", self.0)),
            known => f.pad(known.into()),
        }
    }
}

impl FromStr for Type {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let upper = text.to_ascii_uppercase();
        let code = match upper.strip_prefix("TYPE") {
            Some(number) => number.parse().ok(),
            None => upper.parse::<RecordType>().ok().map(u16::from),
        };
        code.map(Self)
            .ok_or_else(|| format!("{text:?} is not a record type, such as A, AAAA, SRV or PTR"))
    }
}

/// A response code, with the upper bits that EDNS adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rcode(pub(crate) u16);

impl Rcode {
    pub const NOERROR: Self = Self(0);
    pub const FORMERR: Self = Self(1);
    pub const SERVFAIL: Self = Self(2);
    pub const NXDOMAIN: Self = Self(3);
    pub const NOTIMP: Self = Self(4);
    pub const REFUSED: Self = Self(5);
    pub const BADVERS: Self = Self(16);
    /// What [`Rcode::index`] counts by.
    pub const NAMES: [&str; 8] = [
        "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "BADVERS", "other",
    ];

    /// This code's place in [`Rcode::NAMES`].
    pub fn index(self) -> usize {
        match self {
            Self(code @ 0..=5) => code.into(),
            Self::BADVERS => 6,
            _ => 7,
        }
    }

    /// Whether the code says nothing about the name.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::NOERROR | Self::NXDOMAIN)
    }
}

impl fmt::Display for Rcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::NAMES.get(self.index()) {
            Some(&name) if name != "other" => f.pad(name),
            _ => write!(f, "RCODE{}", self.0),
        }
    }
}
