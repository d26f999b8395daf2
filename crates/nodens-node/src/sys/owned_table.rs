//! A table that lasts as long as its netlink socket, which is why `nft` cannot make it for us.
//!
//! Its prerouting and output chains have this rule for each address:
//! `ip daddr ADDRESS th dport PORT counter meta priority set TAG`.

use std::fs::File;
use std::io;
use std::net::SocketAddr;

use nix::sys::socket::SockProtocol::NetlinkNetFilter;

use crate::addresses::{LOOPBACK, octets};
use crate::sys::netlink::{self, NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL, attribute, find};
use crate::sys::nftables::{
    self, Family, NF_INET_LOCAL_OUT, NFNL_SUBSYS_NFTABLES, NFTA_CHAIN_HOOK, NFTA_CHAIN_NAME,
    NFTA_CHAIN_TABLE, NFTA_HOOK_HOOKNUM, NFTA_RULE_CHAIN, NFTA_RULE_TABLE, NFTA_TABLE_NAME,
};

// From linux/netfilter/nfnetlink.h, linux/netfilter/nf_tables.h and linux/netfilter.h.
const NFNL_MSG_BATCH_BEGIN: u16 = 16;
const NFNL_MSG_BATCH_END: u16 = 17;
const NFT_MSG_NEWTABLE: u16 = 0;
const NFT_MSG_NEWCHAIN: u16 = 3;
const NFT_MSG_NEWRULE: u16 = 6;
const NLM_F_APPEND: u16 = 0x800;
const NLA_F_NESTED: u16 = 0x8000;
const NFTA_TABLE_FLAGS: u16 = 2;
const NFT_TABLE_F_OWNER: u32 = 2;
const NFTA_HOOK_PRIORITY: u16 = 2;
const NF_INET_PRE_ROUTING: u32 = 0;
const NFTA_RULE_EXPRESSIONS: u16 = 4;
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

/// One step before the lasting table.
const CHAIN_PRIORITY: i32 = -311;
const CHAINS: [(&str, u32); 2] = [
    ("prerouting", NF_INET_PRE_ROUTING),
    ("output", NF_INET_LOCAL_OUT),
];

pub(crate) struct OwnedTable {
    name: String,
    addresses: Vec<SocketAddr>,
    _owner: File,
}

/// Those that have reached prerouting, as the node's own do through `lo`.
#[derive(Clone, Copy)]
pub(crate) struct Packets {
    pub all: u64,
    pub of_pods: u64,
}

impl OwnedTable {
    pub(crate) fn create(name: String, addresses: &[SocketAddr], tag: u32) -> io::Result<Self> {
        let table = [
            text(NFTA_TABLE_NAME, &name),
            number(NFTA_TABLE_FLAGS, NFT_TABLE_F_OWNER),
        ];
        let mut changes = vec![(NFT_MSG_NEWTABLE, NLM_F_EXCL, table.concat())];
        for (chain, hook) in CHAINS {
            let hook = [
                number(NFTA_HOOK_HOOKNUM, hook),
                number(NFTA_HOOK_PRIORITY, CHAIN_PRIORITY.cast_unsigned()),
            ];
            let declaration = [
                text(NFTA_CHAIN_TABLE, &name),
                text(NFTA_CHAIN_NAME, chain),
                nested(NFTA_CHAIN_HOOK, &hook),
            ];
            changes.push((NFT_MSG_NEWCHAIN, 0, declaration.concat()));
            for &address in addresses {
                let rule = [
                    text(NFTA_RULE_TABLE, &name),
                    text(NFTA_RULE_CHAIN, chain),
                    nested(NFTA_RULE_EXPRESSIONS, &tagging(address, tag)),
                ];
                changes.push((NFT_MSG_NEWRULE, NLM_F_APPEND, rule.concat()));
            }
        }
        Ok(Self {
            _owner: commit(&changes)?,
            addresses: addresses.to_vec(),
            name,
        })
    }

    pub(crate) fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    pub(crate) fn packets(&self, address: SocketAddr) -> Option<Packets> {
        let position = self.addresses.iter().position(|&held| held == address)?;
        let rules = nftables::rules(Family::Inet, &self.name, Some("prerouting")).ok()?;
        let expressions = find(&rules.get(position)?.0, NFTA_RULE_EXPRESSIONS)?;
        let mut counts = netlink::attributes(expressions)
            .filter(|(_, expression)| find(expression, NFTA_EXPR_NAME) == Some(b"counter\0"))
            .filter_map(|(_, counter)| {
                let packets = find(find(counter, NFTA_EXPR_DATA)?, NFTA_COUNTER_PACKETS)?;
                Some(u64::from_be_bytes(packets.try_into().ok()?))
            });
        Some(Packets {
            all: counts.next()?,
            of_pods: counts.next()?,
        })
    }
}

/// Makes the changes in one transaction, and returns the socket that did.
fn commit(changes: &[(u16, u16, Vec<u8>)]) -> io::Result<File> {
    let [high, low] = NFNL_SUBSYS_NFTABLES.to_be_bytes();
    let mut batch = netlink::message(NFNL_MSG_BATCH_BEGIN, 0, &[0, 0, high, low])?;
    for (n, (kind, flags, attributes)) in changes.iter().enumerate() {
        // Errors come unasked, so the first reply is either one of them or the end.
        let ack = if n + 1 == changes.len() { NLM_F_ACK } else { 0 };
        batch.extend(netlink::message(
            NFNL_SUBSYS_NFTABLES << 8 | kind,
            NLM_F_CREATE | flags | ack,
            &[&[Family::Inet as u8, 0, 0, 0], &attributes[..]].concat(),
        )?);
    }
    batch.extend(netlink::message(NFNL_MSG_BATCH_END, 0, &[0, 0, high, low])?);
    let mut socket = netlink::open(NetlinkNetFilter)?;
    netlink::exchange(&mut socket, &batch)?;
    Ok(socket)
}

fn tagging(address: SocketAddr, tag: u32) -> [Vec<u8>; 12] {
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

fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NLA_F_NESTED, &attributes.concat())
}

fn number(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, format!("{value}\0").as_bytes())
}
