//! The kernel's form of a rule: reading its terms, and writing the one rule that `nft` cannot.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use crate::observed::End::{Destination, Source};
use crate::observed::{Family, LOOPBACK, Protocol, Term};
use crate::sys::netlink::{
    attribute, attributes, find, find_number, find_text, ip_address, nested, number, octets, text,
};

// From linux/netfilter/nf_tables.h, nf_tables_compat.h and xt_CT.h, and linux/netfilter.h.
pub(super) const NFTA_RULE_EXPRESSIONS: u16 = 4;
const NFTA_LIST_ELEM: u16 = 1;
const NFTA_EXPR_NAME: u16 = 1;
const NFTA_EXPR_DATA: u16 = 2;
const NFTA_DATA_VALUE: u16 = 1;
const NFTA_META_DREG: u16 = 1;
const NFTA_META_KEY: u16 = 2;
const NFTA_META_SREG: u16 = 3;
const NFT_META_PRIORITY: u32 = 2;
const NFT_META_IIF: u32 = 4;
const NFT_META_NFPROTO: u32 = 15;
const NFTA_PAYLOAD_DREG: u16 = 1;
const NFTA_PAYLOAD_BASE: u16 = 2;
const NFTA_PAYLOAD_OFFSET: u16 = 3;
const NFTA_PAYLOAD_LEN: u16 = 4;
const NFT_PAYLOAD_NETWORK_HEADER: u32 = 1;
const NFT_PAYLOAD_TRANSPORT_HEADER: u32 = 2;
const NFTA_CMP_SREG: u16 = 1;
const NFTA_CMP_OP: u16 = 2;
const NFTA_CMP_DATA: u16 = 3;
const NFT_CMP_EQ: u32 = 0;
const NFT_CMP_NEQ: u32 = 1;
const NFTA_IMMEDIATE_DREG: u16 = 1;
const NFTA_IMMEDIATE_DATA: u16 = 2;
const NFTA_COUNTER_PACKETS: u16 = 2;
const NFT_REG_1: u32 = 1;
const NFTA_RULE_USERDATA: u16 = 7;
const NFT_META_OIF: u32 = 5;
const NFT_META_IIFNAME: u32 = 6;
const NFT_META_OIFNAME: u32 = 7;
const NFT_META_L4PROTO: u32 = 16;
const NFTA_BITWISE_MASK: u16 = 4;
const NFTA_BITWISE_XOR: u16 = 5;
const NFTA_DATA_VERDICT: u16 = 2;
const NFTA_VERDICT_CODE: u16 = 1;
const NF_ACCEPT: u32 = 1;
/// These two are the same for a match and a target.
const NFTA_MATCH_NAME: u16 = 1;
const NFTA_MATCH_INFO: u16 = 3;
const XT_CT_NOTRACK: u16 = 1;
const XT_CT_NOTRACK_ALIAS: u16 = 2;

/// What an expression has put in a register, for the next one to compare.
#[derive(Clone, Copy)]
enum Loaded {
    Meta(u32),
    /// The header, and the offset in it.
    Payload(u32, u32),
}

/// The name and the attributes of each expression of a rule.
fn expressions(rule: &[u8]) -> impl Iterator<Item = (&str, &[u8])> {
    attributes(find(rule, NFTA_RULE_EXPRESSIONS).unwrap_or_default()).map(|(_, expression)| {
        let name = find_text(expression, NFTA_EXPR_NAME).unwrap_or_default();
        (name, find(expression, NFTA_EXPR_DATA).unwrap_or_default())
    })
}

/// The packets of each counter of a rule.
pub(super) fn counts(rule: &[u8]) -> impl Iterator<Item = u64> {
    let counters = expressions(rule).filter(|&(name, _)| name == "counter");
    counters.filter_map(|(_, data)| {
        Some(u64::from_be_bytes(
            find(data, NFTA_COUNTER_PACKETS)?.try_into().ok()?,
        ))
    })
}

/// Whatever is not understood gives [`Term::Other`].
pub(super) fn terms(rule: &[u8]) -> BTreeSet<Term> {
    let mut terms = BTreeSet::new();
    let mut loaded = None;
    for (name, data) in expressions(rule) {
        if let Some(field) = load(name, data) {
            loaded = Some(field);
            continue;
        }
        let understood = match name {
            // Older iptables mask even a single address.
            "bitwise" if changes_no_bit(data) => continue,
            "cmp" => loaded
                .take()
                .and_then(|field| comparison(field, data))
                .map(|term| vec![term]),
            "counter" => Some(vec![Term::Counter]),
            "immediate" => is_accept(data).then(|| vec![Term::Accept]),
            "notrack" => Some(vec![Term::Notrack]),
            "match" | "target" => iptables_extension(data),
            _ => None,
        };
        terms.extend(understood.unwrap_or_else(|| vec![Term::Other]));
    }
    // nft keeps the comment here, as a type of 0, a length and a C string.
    terms.extend(find(rule, NFTA_RULE_USERDATA).map(|data| match data {
        [0, len, comment @ ..] if usize::from(*len) == comment.len() => comment_term(comment),
        _ => Term::Other,
    }));
    terms
}

fn load(name: &str, data: &[u8]) -> Option<Loaded> {
    match name {
        "meta" if find(data, NFTA_META_DREG).is_some() => {
            find_number(data, NFTA_META_KEY).map(Loaded::Meta)
        }
        "payload" if find(data, NFTA_PAYLOAD_DREG).is_some() => Some(Loaded::Payload(
            find_number(data, NFTA_PAYLOAD_BASE)?,
            find_number(data, NFTA_PAYLOAD_OFFSET)?,
        )),
        _ => None,
    }
}

fn value(data: &[u8], kind: u16) -> Option<&[u8]> {
    find(find(data, kind)?, NFTA_DATA_VALUE)
}

fn changes_no_bit(bitwise: &[u8]) -> bool {
    let is_all = |kind, byte| {
        value(bitwise, kind).is_some_and(|bytes| bytes.iter().all(|&found| found == byte))
    };
    is_all(NFTA_BITWISE_MASK, 0xff) && is_all(NFTA_BITWISE_XOR, 0)
}

fn is_accept(immediate: &[u8]) -> bool {
    let verdict =
        find(immediate, NFTA_IMMEDIATE_DATA).and_then(|data| find(data, NFTA_DATA_VERDICT));
    verdict.and_then(|verdict| find_number(verdict, NFTA_VERDICT_CODE)) == Some(NF_ACCEPT)
}

fn comparison(field: Loaded, cmp: &[u8]) -> Option<Term> {
    use Loaded::{Meta, Payload};
    const NETWORK: u32 = NFT_PAYLOAD_NETWORK_HEADER;
    const TRANSPORT: u32 = NFT_PAYLOAD_TRANSPORT_HEADER;

    let value =
        value(cmp, NFTA_CMP_DATA).filter(|_| find_number(cmp, NFTA_CMP_OP) == Some(NFT_CMP_EQ))?;
    let is_loopback = value == LOOPBACK.to_ne_bytes();
    Some(match (field, value) {
        (Meta(NFT_META_NFPROTO), [2]) => Term::Family(Family::Ip),
        (Meta(NFT_META_NFPROTO), [10]) => Term::Family(Family::Ip6),
        (Meta(NFT_META_IIF), _) if is_loopback => Term::Loopback(Source),
        (Meta(NFT_META_OIF), _) if is_loopback => Term::Loopback(Destination),
        (Meta(NFT_META_IIFNAME), [b'l', b'o', 0, ..]) => Term::Loopback(Source),
        (Meta(NFT_META_OIFNAME), [b'l', b'o', 0, ..]) => Term::Loopback(Destination),
        (Meta(NFT_META_L4PROTO) | Payload(NETWORK, 9), [6]) => Term::Protocol(Protocol::Tcp),
        (Meta(NFT_META_L4PROTO) | Payload(NETWORK, 9), [17]) => Term::Protocol(Protocol::Udp),
        (Payload(TRANSPORT, 0), &[high, low]) => {
            Term::Port(Source, u16::from_be_bytes([high, low]))
        }
        (Payload(TRANSPORT, 2), &[high, low]) => {
            Term::Port(Destination, u16::from_be_bytes([high, low]))
        }
        (Payload(NETWORK, offset), _) => match (offset, value.len()) {
            (12, 4) | (8, 16) => Term::Address(Source, ip_address(value)?),
            (16, 4) | (24, 16) => Term::Address(Destination, ip_address(value)?),
            _ => return None,
        },
        _ => return None,
    })
}

fn iptables_extension(data: &[u8]) -> Option<Vec<Term>> {
    let info = find(data, NFTA_MATCH_INFO)?;
    let words: Vec<_> = info
        .as_chunks()
        .0
        .iter()
        .map(|&word| u16::from_ne_bytes(word))
        .collect();
    let are_zero = |rest: &[u16]| rest.iter().all(|&word| word == 0);
    let term = match (find_text(data, NFTA_MATCH_NAME)?, &words[..]) {
        ("comment", _) => comment_term(info),
        // Before iptables 1.8.8: the ranges of source and destination ports, and then flags.
        ("udp" | "tcp", [0, u16::MAX, low, high, rest @ ..]) if low == high && are_zero(rest) => {
            Term::Port(Destination, *low)
        }
        ("udp" | "tcp", [low, high, 0, u16::MAX, rest @ ..]) if low == high && are_zero(rest) => {
            Term::Port(Source, *low)
        }
        ("NOTRACK", _) => Term::Notrack,
        // `-j NOTRACK`. Without the second flag it was written as `-j CT --notrack`.
        ("CT", [flags, rest @ ..])
            if *flags == XT_CT_NOTRACK | XT_CT_NOTRACK_ALIAS && are_zero(rest) =>
        {
            Term::Notrack
        }
        ("CT", [flags, ..]) if flags & XT_CT_NOTRACK != 0 => {
            return Some(vec![Term::Notrack, Term::Other]);
        }
        _ => return None,
    };
    Some(vec![term])
}

fn comment_term(c_string: &[u8]) -> Term {
    let comment = std::ffi::CStr::from_bytes_until_nul(c_string);
    comment.map_or(Term::Other, |comment| {
        Term::Comment(comment.to_string_lossy().into_owned())
    })
}

/// `ip daddr ADDRESS th dport PORT counter meta priority set TAG iif != lo counter`
pub(super) fn tagging(address: SocketAddr, tag: u32) -> [Vec<u8>; 12] {
    // Where each header has the destination.
    let (family, offset, len) = match address {
        SocketAddr::V4(_) => (Family::Ip, 16, 4),
        SocketAddr::V6(_) => (Family::Ip6, 24, 16),
    };
    [
        meta(NFT_META_NFPROTO, NFTA_META_DREG),
        equals(&[family as u8]),
        payload(NFT_PAYLOAD_NETWORK_HEADER, offset, len),
        equals(&octets(address.ip())),
        payload(NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2),
        equals(&address.port().to_be_bytes()),
        expression("counter", &[]),
        immediate(&tag.to_ne_bytes()),
        meta(NFT_META_PRIORITY, NFTA_META_SREG),
        meta(NFT_META_IIF, NFTA_META_DREG),
        compare(NFT_CMP_NEQ, &LOOPBACK.to_ne_bytes()),
        expression("counter", &[]),
    ]
}

/// Reads `key` into the register or sets it from there, as `direction` says.
fn meta(key: u32, direction: u16) -> Vec<u8> {
    let fields = [number(NFTA_META_KEY, key), number(direction, NFT_REG_1)];
    expression("meta", &fields)
}

fn payload(header: u32, offset: u32, len: u32) -> Vec<u8> {
    let fields = [
        number(NFTA_PAYLOAD_DREG, NFT_REG_1),
        number(NFTA_PAYLOAD_BASE, header),
        number(NFTA_PAYLOAD_OFFSET, offset),
        number(NFTA_PAYLOAD_LEN, len),
    ];
    expression("payload", &fields)
}

fn equals(value: &[u8]) -> Vec<u8> {
    compare(NFT_CMP_EQ, value)
}

fn compare(operator: u32, value: &[u8]) -> Vec<u8> {
    let fields = [
        number(NFTA_CMP_SREG, NFT_REG_1),
        number(NFTA_CMP_OP, operator),
        nested(NFTA_CMP_DATA, &[attribute(NFTA_DATA_VALUE, value)]),
    ];
    expression("cmp", &fields)
}

fn immediate(value: &[u8]) -> Vec<u8> {
    let fields = [
        number(NFTA_IMMEDIATE_DREG, NFT_REG_1),
        nested(NFTA_IMMEDIATE_DATA, &[attribute(NFTA_DATA_VALUE, value)]),
    ];
    expression("immediate", &fields)
}

fn expression(name: &str, fields: &[Vec<u8>]) -> Vec<u8> {
    let parts = [text(NFTA_EXPR_NAME, name), nested(NFTA_EXPR_DATA, fields)];
    nested(NFTA_LIST_ELEM, &parts)
}
