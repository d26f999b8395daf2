//! Reading nftables and deleting from it, through netlink.

use std::fs::File;
use std::io;

use nix::sys::socket::SockProtocol::NetlinkNetFilter;
use nix::sys::socket::{setsockopt, sockopt};

use crate::error::Error;
use crate::observed::{Chain, ChainId, Family, Hook, Rule, Table, Term};
use crate::ruleset::{DISTINCTIVE_CHAINS, Fingerprint, TABLE};
use crate::sys::expressions;
use crate::sys::netlink::{
    self, NLM_F_ACK, NLM_F_DUMP, attribute, find, find_number, find_text, number, text,
};

// From linux/netfilter/nfnetlink.h, linux/netfilter/nf_tables.h and linux/netfilter.h.
const NFNL_SUBSYS_NFTABLES: u16 = 10;
const NFNL_MSG_BATCH_BEGIN: u16 = 16;
const NFNL_MSG_BATCH_END: u16 = 17;
const NFNL_BATCH_GENID: u16 = 1;
const NFT_MSG_GETTABLE: u16 = 1;
const NFT_MSG_DELTABLE: u16 = 2;
const NFT_MSG_GETCHAIN: u16 = 4;
const NFT_MSG_GETRULE: u16 = 7;
const NFT_MSG_DELRULE: u16 = 8;
const NFT_MSG_GETGEN: u16 = 16;
const NFTA_GEN_ID: u16 = 1;
pub(super) const NFTA_TABLE_NAME: u16 = 1;
const NFTA_TABLE_USE: u16 = 3;
pub(super) const NFTA_CHAIN_TABLE: u16 = 1;
pub(super) const NFTA_CHAIN_NAME: u16 = 3;
pub(super) const NFTA_CHAIN_HOOK: u16 = 4;
const NFTA_CHAIN_POLICY: u16 = 5;
pub(super) const NFTA_HOOK_HOOKNUM: u16 = 1;
pub(super) const NFTA_RULE_TABLE: u16 = 1;
pub(super) const NFTA_RULE_CHAIN: u16 = 2;
const NFTA_RULE_HANDLE: u16 = 3;
pub(super) const NF_INET_PRE_ROUTING: u32 = 0;
const NF_INET_LOCAL_IN: u32 = 1;
pub(super) const NF_INET_LOCAL_OUT: u32 = 3;
const NF_DROP: u32 = 0;
/// An `nfgenmsg` begins each body: the family, and three bytes that are zero in a request.
const NFGENMSG_LEN: usize = 4;

/// In the families `ip` and `ip6`, kube-proxy keeps too many chains to list them every few seconds.
const USUAL_CHAINS: [(&str, &str); 6] = [
    ("filter", "INPUT"),
    ("filter", "OUTPUT"),
    ("filter", "input"),
    ("filter", "output"),
    ("raw", "PREROUTING"),
    ("raw", "OUTPUT"),
];

/// The attributes of each reply. What does not exist gives none.
fn get(
    message: u16,
    flags: u16,
    family: Family,
    attributes: &[Vec<u8>],
) -> Result<Vec<Vec<u8>>, Error> {
    let body = [vec![family as u8, 0, 0, 0], attributes.concat()].concat();
    let kind = NFNL_SUBSYS_NFTABLES << 8 | message;
    match netlink::request(NetlinkNetFilter, kind, flags, &body) {
        Ok(replies) => Ok(replies
            .iter()
            .filter_map(|reply| Some(reply.get(NFGENMSG_LEN..)?.to_vec()))
            .collect()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(Error::system("read the nftables rules")(error)),
    }
}

/// The kernel counts it up at each change to the ruleset.
pub(super) fn generation() -> Result<u32, Error> {
    let replies = get(NFT_MSG_GETGEN, NLM_F_ACK, Family::Inet, &[])?;
    let generation = replies
        .first()
        .and_then(|reply| find_number(reply, NFTA_GEN_ID));
    generation.ok_or_else(|| {
        Error::system("read the ruleset's generation")(io::ErrorKind::InvalidData.into())
    })
}

/// The attributes of each rule of a table, or of one of its chains.
pub(super) fn rules(
    family: Family,
    table: &str,
    chain: Option<&str>,
) -> Result<Vec<Vec<u8>>, Error> {
    let mut names = vec![text(NFTA_RULE_TABLE, table)];
    names.extend(chain.map(|chain| text(NFTA_RULE_CHAIN, chain)));
    get(NFT_MSG_GETRULE, NLM_F_DUMP, family, &names)
}

pub(super) fn observe() -> Result<(Table, Vec<Chain>), Error> {
    let inet = get(NFT_MSG_GETCHAIN, NLM_F_DUMP, Family::Inet, &[])?;
    let mut chains: Vec<_> = (inet.iter())
        .filter_map(|reply| base_chain(Family::Inet, reply))
        .filter(|chain| chain.id.hook != Hook::Prerouting && chain.id.table != TABLE)
        .collect();
    for family in [Family::Ip, Family::Ip6] {
        for (table, name) in USUAL_CHAINS {
            let names = [text(NFTA_CHAIN_TABLE, table), text(NFTA_CHAIN_NAME, name)];
            let found = get(NFT_MSG_GETCHAIN, NLM_F_ACK, family, &names)?;
            chains.extend(found.iter().filter_map(|reply| base_chain(family, reply)));
        }
    }
    for Chain {
        id, rules: parsed, ..
    } in &mut chains
    {
        let found = rules(id.family, &id.table, Some(&id.name))?;
        parsed.extend(found.iter().filter_map(|rule| {
            Some(Rule {
                chain: id.clone(),
                handle: u64::from_be_bytes(find(rule, NFTA_RULE_HANDLE)?.try_into().ok()?),
                terms: expressions::terms(rule),
            })
        }));
    }
    Ok((our_table()?, chains))
}

fn our_table() -> Result<Table, Error> {
    let rules = rules(Family::Inet, TABLE, None)?;
    let mut terms = rules.iter().flat_map(|rule| expressions::terms(rule));
    let fingerprint = terms.find_map(|term| match term {
        Term::Comment(comment) => Fingerprint::parse(&comment),
        _ => None,
    });
    if let Some(fingerprint) = fingerprint.filter(|found| found.rules == rules.len()) {
        return Ok(Table::Intact(fingerprint));
    }
    let table = get(
        NFT_MSG_GETTABLE,
        NLM_F_ACK,
        Family::Inet,
        &[text(NFTA_TABLE_NAME, TABLE)],
    )?;
    // An empty table has nothing to lose.
    if table
        .iter()
        .all(|table| find_number(table, NFTA_TABLE_USE) == Some(0))
    {
        return Ok(Table::Absent);
    }
    for chain in DISTINCTIVE_CHAINS {
        let names = [text(NFTA_CHAIN_TABLE, TABLE), text(NFTA_CHAIN_NAME, chain)];
        if !get(NFT_MSG_GETCHAIN, NLM_F_ACK, Family::Inet, &names)?.is_empty() {
            return Ok(Table::Damaged);
        }
    }
    Ok(Table::Foreign)
}

/// Without its rules.
fn base_chain(family: Family, attributes: &[u8]) -> Option<Chain> {
    // The name goes into a command, so one that could be more than a name is left alone.
    let name = |kind| {
        let name = find_text(attributes, kind)?;
        name.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
            .then(|| name.to_owned())
    };
    let hook = match find_number(find(attributes, NFTA_CHAIN_HOOK)?, NFTA_HOOK_HOOKNUM)? {
        NF_INET_PRE_ROUTING => Hook::Prerouting,
        NF_INET_LOCAL_IN => Hook::Input,
        NF_INET_LOCAL_OUT => Hook::Output,
        _ => return None,
    };
    Some(Chain {
        id: ChainId {
            family,
            table: name(NFTA_CHAIN_TABLE)?,
            name: name(NFTA_CHAIN_NAME)?,
            hook,
        },
        drops_by_policy: find_number(attributes, NFTA_CHAIN_POLICY) == Some(NF_DROP),
        rules: Vec::new(),
    })
}

pub(super) fn delete_table(generation: u32) -> Result<(), Error> {
    let change = Change::new(
        NFT_MSG_DELTABLE,
        0,
        Family::Inet,
        &[text(NFTA_TABLE_NAME, TABLE)],
    );
    let outcome = commit(&[change], Some(generation));
    outcome
        .map(drop)
        .map_err(Error::system(format!("delete the table inet {TABLE}")))
}

pub(super) fn delete_rules(rules: &[Rule], generation: u32) -> Result<(), Error> {
    let deletion = |rule: &Rule| {
        let attributes = [
            text(NFTA_RULE_TABLE, &rule.chain.table),
            text(NFTA_RULE_CHAIN, &rule.chain.name),
            attribute(NFTA_RULE_HANDLE, &rule.handle.to_be_bytes()),
        ];
        Change::new(NFT_MSG_DELRULE, 0, rule.chain.family, &attributes)
    };
    if !rules.is_empty() {
        let changes: Vec<_> = rules.iter().map(deletion).collect();
        commit(&changes, Some(generation)).map_err(Error::system("delete nftables rules"))?;
    }
    Ok(())
}

/// One message of a transaction.
pub(super) struct Change {
    kind: u16,
    flags: u16,
    body: Vec<u8>,
}

impl Change {
    pub(super) fn new(message: u16, flags: u16, family: Family, attributes: &[Vec<u8>]) -> Self {
        Self {
            kind: NFNL_SUBSYS_NFTABLES << 8 | message,
            flags,
            body: [vec![family as u8, 0, 0, 0], attributes.concat()].concat(),
        }
    }
}

/// Makes the changes in one transaction, and returns the socket that did. It fails with `ERESTART`
/// if the ruleset is no longer of `generation`.
pub(super) fn commit(changes: &[Change], generation: Option<u32>) -> io::Result<File> {
    let [high, low] = NFNL_SUBSYS_NFTABLES.to_be_bytes();
    let mut begin = vec![0, 0, high, low];
    begin.extend(
        generation
            .iter()
            .flat_map(|&id| number(NFNL_BATCH_GENID, id)),
    );
    let mut batch = netlink::message(NFNL_MSG_BATCH_BEGIN, 0, &begin)?;
    for (n, change) in changes.iter().enumerate() {
        // Errors come unasked, so the first reply is either one of them or the end.
        let ack = if n + 1 == changes.len() { NLM_F_ACK } else { 0 };
        batch.extend(netlink::message(
            change.kind,
            change.flags | ack,
            &change.body,
        )?);
    }
    batch.extend(netlink::message(NFNL_MSG_BATCH_END, 0, &[0, 0, high, low])?);
    let mut socket = netlink::open(NetlinkNetFilter)?;
    // A transaction is one datagram. If this is refused, the default still holds thousands of changes.
    let _ = setsockopt(&socket, sockopt::SndBufForce, &batch.len());
    netlink::exchange(&mut socket, &batch)?;
    Ok(socket)
}
