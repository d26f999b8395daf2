//! A table that lasts as long as its netlink socket, which is why `nft` cannot make it for us.
//!
//! Its prerouting and output chains have a rule for each address, which tags and counts its queries.

use std::fs::File;
use std::io;
use std::net::SocketAddr;

use crate::observed::Family;
use crate::sys::expressions::{self, NFTA_RULE_EXPRESSIONS, tagging};
use crate::sys::netlink::{NLM_F_CREATE, NLM_F_EXCL, nested, number, text};
use crate::sys::nftables::{
    self, Change, NF_INET_LOCAL_OUT, NF_INET_PRE_ROUTING, NFTA_CHAIN_HOOK, NFTA_CHAIN_NAME,
    NFTA_CHAIN_TABLE, NFTA_HOOK_HOOKNUM, NFTA_RULE_CHAIN, NFTA_RULE_TABLE, NFTA_TABLE_NAME,
};

// From linux/netfilter/nf_tables.h and linux/netlink.h.
const NFT_MSG_NEWTABLE: u16 = 0;
const NFT_MSG_NEWCHAIN: u16 = 3;
const NFT_MSG_NEWRULE: u16 = 6;
const NLM_F_APPEND: u16 = 0x800;
const NFTA_TABLE_FLAGS: u16 = 2;
const NFT_TABLE_F_OWNER: u32 = 2;
const NFTA_HOOK_PRIORITY: u16 = 2;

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
        let create = |message, flags, attributes: &[Vec<u8>]| {
            Change::new(message, NLM_F_CREATE | flags, Family::Inet, attributes)
        };
        let mut changes = vec![create(NFT_MSG_NEWTABLE, NLM_F_EXCL, &table)];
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
            changes.push(create(NFT_MSG_NEWCHAIN, 0, &declaration));
            for &address in addresses {
                let rule = [
                    text(NFTA_RULE_TABLE, &name),
                    text(NFTA_RULE_CHAIN, chain),
                    nested(NFTA_RULE_EXPRESSIONS, &tagging(address, tag)),
                ];
                changes.push(create(NFT_MSG_NEWRULE, NLM_F_APPEND, &rule));
            }
        }
        Ok(Self {
            _owner: nftables::commit(&changes, None)?,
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
        let mut counts = expressions::counts(rules.get(position)?);
        Some(Packets {
            all: counts.next()?,
            of_pods: counts.next()?,
        })
    }
}
