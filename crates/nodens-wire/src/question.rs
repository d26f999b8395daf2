//! What is asked, apart from who asks it.

use crate::codes::{AD, CD, CLASS_IN, DO, RD};
use crate::{MAX_UDP, Name, Type};

pub(crate) const OPT_LEN: usize = 11;

/// Everything that an upstream's answer depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Question {
    pub name: Name,
    pub qtype: Type,
    pub dnssec_ok: bool,
    pub checking_disabled: bool,
}

/// Whether a query carries an OPT record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edns {
    On,
    Off,
}

impl Question {
    pub fn new(name: Name, qtype: Type) -> Self {
        Self {
            name,
            qtype,
            dnssec_ok: false,
            checking_disabled: false,
        }
    }

    /// A query for an upstream. It always sets AD, so that one answer serves the clients that want
    /// that bit and those that do not (RFC 6840, 5.7). No option of a client's is passed on.
    pub fn encode(&self, id: u16, edns: Edns) -> Vec<u8> {
        let checking = if self.checking_disabled { CD } else { 0 };
        self.encode_with(id, RD | AD | checking, edns)
    }

    /// A query that a server answers or refuses by itself, without asking any other.
    pub fn encode_without_recursion(&self, id: u16) -> Vec<u8> {
        self.encode_with(id, 0, Edns::Off)
    }

    fn encode_with(&self, id: u16, flags: u16, edns: Edns) -> Vec<u8> {
        let mut packet = Vec::with_capacity(self.name.as_bytes().len() + 32);
        packet.extend(
            [id, flags, 1, 0, 0, u16::from(edns == Edns::On)]
                .map(u16::to_be_bytes)
                .as_flattened(),
        );
        packet.extend(self.name.as_bytes());
        packet.extend(
            [self.qtype.0, CLASS_IN]
                .map(u16::to_be_bytes)
                .as_flattened(),
        );
        if edns == Edns::On {
            write_opt(&mut packet, if self.dnssec_ok { DO } else { 0 });
        }
        packet
    }
}

pub(crate) fn write_opt(out: &mut Vec<u8>, ttl: u32) {
    out.push(0);
    out.extend([Type::OPT.0, MAX_UDP].map(u16::to_be_bytes).as_flattened());
    out.extend(ttl.to_be_bytes());
    out.extend([0, 0]);
}
