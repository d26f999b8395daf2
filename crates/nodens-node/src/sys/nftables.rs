//! Reading nftables through netlink, and changing it through its programs.

use std::fmt;
use std::io;

use nix::sys::socket::SockProtocol::NetlinkNetFilter;

use crate::Error;
use crate::sys::command;
use crate::sys::netlink::{NLM_F_ACK, NLM_F_DUMP, attribute, find, request};

// From linux/netfilter/nfnetlink.h, linux/netfilter/nf_tables.h and linux/netfilter.h.
pub(super) const NFNL_SUBSYS_NFTABLES: u16 = 10;
const NFT_MSG_GETTABLE: u16 = 1;
const NFT_MSG_GETCHAIN: u16 = 4;
const NFT_MSG_GETRULE: u16 = 7;
pub(super) const NFTA_TABLE_NAME: u16 = 1;
pub(super) const NFTA_CHAIN_TABLE: u16 = 1;
pub(super) const NFTA_CHAIN_NAME: u16 = 3;
pub(super) const NFTA_CHAIN_HOOK: u16 = 4;
const NFTA_CHAIN_POLICY: u16 = 5;
pub(super) const NFTA_HOOK_HOOKNUM: u16 = 1;
pub(super) const NFTA_RULE_TABLE: u16 = 1;
pub(super) const NFTA_RULE_CHAIN: u16 = 2;
const NFTA_RULE_HANDLE: u16 = 3;
const NF_INET_LOCAL_IN: u32 = 1;
pub(super) const NF_INET_LOCAL_OUT: u32 = 3;
const NF_DROP: u32 = 0;
/// An `nfgenmsg` begins each body: the family, and three bytes that are zero in a request.
const NFGENMSG_LEN: usize = 4;

/// Starts the comment of every rule that must be found again.
pub(crate) const MARKER: &str = "nodens:";

/// With the numbers of `NFPROTO_INET`, `NFPROTO_IPV4` and `NFPROTO_IPV6`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Inet = 1,
    Ip = 2,
    Ip6 = 10,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hook {
    Input,
    Output,
}

/// A base chain on the input or output hook.
#[derive(Debug)]
pub(crate) struct Chain {
    pub family: Family,
    pub table: String,
    pub name: String,
    pub hook: Hook,
    pub drops: bool,
}

/// As `nft` names it.
impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} {}",
            format!("{:?}", self.family).to_lowercase(),
            self.table,
            self.name
        )
    }
}

/// A rule's attributes.
pub(crate) struct Rule(pub(super) Vec<u8>);

impl Rule {
    pub(crate) fn handle(&self) -> Option<u64> {
        Some(u64::from_be_bytes(
            find(&self.0, NFTA_RULE_HANDLE)?.try_into().ok()?,
        ))
    }

    pub(crate) fn mentions(&self, bytes: &[u8]) -> bool {
        self.0.windows(bytes.len()).any(|window| window == bytes)
    }

    /// What follows [`MARKER`]. nft and iptables keep comments in different places, both as C strings.
    pub(crate) fn mark(&self) -> Option<&str> {
        let at = self
            .0
            .windows(MARKER.len())
            .position(|window| window == MARKER.as_bytes())?;
        str::from_utf8(
            self.0[at + MARKER.len()..]
                .split(|&byte| byte == 0)
                .next()?,
        )
        .ok()
    }
}

/// The attributes of each reply. What does not exist gives none.
fn get(
    message: u16,
    flags: u16,
    family: Family,
    names: &[(u16, &str)],
) -> Result<Vec<Vec<u8>>, Error> {
    let mut body = vec![family as u8, 0, 0, 0];
    body.extend(
        names
            .iter()
            .flat_map(|(kind, name)| attribute(*kind, format!("{name}\0").as_bytes())),
    );
    let kind = NFNL_SUBSYS_NFTABLES << 8 | message;
    match request(NetlinkNetFilter, kind, flags, &body) {
        Ok(replies) => Ok(replies
            .iter()
            .filter_map(|reply| Some(reply.get(NFGENMSG_LEN..)?.to_vec()))
            .collect()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(Error::system("read the nftables rules")(error)),
    }
}

pub(crate) fn has_table(family: Family, table: &str) -> Result<bool, Error> {
    Ok(!get(
        NFT_MSG_GETTABLE,
        NLM_F_ACK,
        family,
        &[(NFTA_TABLE_NAME, table)],
    )?
    .is_empty())
}

pub(crate) fn rules(family: Family, table: &str, chain: Option<&str>) -> Result<Vec<Rule>, Error> {
    let names: Vec<_> = std::iter::once((NFTA_RULE_TABLE, table))
        .chain(chain.map(|chain| (NFTA_RULE_CHAIN, chain)))
        .collect();
    Ok(get(NFT_MSG_GETRULE, NLM_F_DUMP, family, &names)?
        .into_iter()
        .map(Rule)
        .collect())
}

/// The chains of the `inet` family, and the usual ones of the other two, where kube-proxy keeps too
/// many to list every few seconds.
pub(crate) fn host_chains() -> Result<Vec<Chain>, Error> {
    let mut chains: Vec<_> = get(NFT_MSG_GETCHAIN, NLM_F_DUMP, Family::Inet, &[])?
        .iter()
        .filter_map(|reply| chain(Family::Inet, reply))
        .collect();
    for family in [Family::Ip, Family::Ip6] {
        for name in ["INPUT", "OUTPUT", "input", "output"] {
            chains.extend(
                get(
                    NFT_MSG_GETCHAIN,
                    NLM_F_ACK,
                    family,
                    &[(NFTA_CHAIN_TABLE, "filter"), (NFTA_CHAIN_NAME, name)],
                )?
                .iter()
                .filter_map(|reply| chain(family, reply)),
            );
        }
    }
    Ok(chains)
}

fn chain(family: Family, attributes: &[u8]) -> Option<Chain> {
    // The name goes into a command, so one that could be more than a name is left alone.
    let name = |kind| {
        let name = str::from_utf8(find(attributes, kind)?)
            .ok()?
            .trim_end_matches('\0');
        name.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
            .then(|| name.to_owned())
    };
    let hook = match find_number(find(attributes, NFTA_CHAIN_HOOK)?, NFTA_HOOK_HOOKNUM)? {
        NF_INET_LOCAL_IN => Hook::Input,
        NF_INET_LOCAL_OUT => Hook::Output,
        _ => return None,
    };
    Some(Chain {
        family,
        table: name(NFTA_CHAIN_TABLE)?,
        name: name(NFTA_CHAIN_NAME)?,
        hook,
        drops: find_number(attributes, NFTA_CHAIN_POLICY) == Some(NF_DROP),
    })
}

fn find_number(attributes: &[u8], kind: u16) -> Option<u32> {
    Some(u32::from_be_bytes(find(attributes, kind)?.try_into().ok()?))
}

/// Runs `script` as one transaction.
pub(crate) fn nft(script: &str) -> Result<(), Error> {
    command::run("nft", &["-f", "/dev/stdin"], script)
}
