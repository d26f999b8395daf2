//! Reading nftables through netlink, and changing it through its programs.

use std::fmt;
use std::io::{self, Write as _};
use std::process::{Command, Stdio};

use nix::sys::socket::SockProtocol::NetlinkNetFilter;

use crate::Error;
use crate::sys::netlink::{ACK, DUMP, attribute, find, request};

const GET_TABLE: u16 = 10 << 8 | 1;
const GET_CHAIN: u16 = 10 << 8 | 4;
const GET_RULE: u16 = 10 << 8 | 7;
/// Starts the comment of every rule that must be found again.
pub(crate) const MARKER: &str = "nodens:";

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
pub(crate) struct Rule(Vec<u8>);

impl Rule {
    pub(crate) fn handle(&self) -> Option<u64> {
        Some(u64::from_be_bytes(find(&self.0, 3)?.try_into().ok()?))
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
    kind: u16,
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
    match request(NetlinkNetFilter, kind, flags, &body) {
        Ok(replies) => Ok(replies
            .iter()
            .filter_map(|reply| Some(reply.get(4..)?.to_vec()))
            .collect()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(Error::system("read the nftables rules")(error)),
    }
}

pub(crate) fn has_table(family: Family, table: &str) -> Result<bool, Error> {
    Ok(!get(GET_TABLE, ACK, family, &[(1, table)])?.is_empty())
}

pub(crate) fn rules(family: Family, table: &str, chain: Option<&str>) -> Result<Vec<Rule>, Error> {
    let names: Vec<_> = std::iter::once((1, table))
        .chain(chain.map(|chain| (2, chain)))
        .collect();
    Ok(get(GET_RULE, DUMP, family, &names)?
        .into_iter()
        .map(Rule)
        .collect())
}

/// The chains of the `inet` family, and the usual ones of the other two, where kube-proxy keeps too
/// many to list every few seconds.
pub(crate) fn host_chains() -> Result<Vec<Chain>, Error> {
    let mut chains: Vec<_> = get(GET_CHAIN, DUMP, Family::Inet, &[])?
        .iter()
        .filter_map(|reply| chain(Family::Inet, reply))
        .collect();
    for family in [Family::Ip, Family::Ip6] {
        for name in ["INPUT", "OUTPUT", "input", "output"] {
            chains.extend(
                get(GET_CHAIN, ACK, family, &[(1, "filter"), (3, name)])?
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
    let hook = match find(find(attributes, 4)?, 1)? {
        [0, 0, 0, 1] => Hook::Input,
        [0, 0, 0, 3] => Hook::Output,
        _ => return None,
    };
    Some(Chain {
        family,
        table: name(1)?,
        name: name(3)?,
        hook,
        drops: find(attributes, 5) == Some(&[0; 4]),
    })
}

/// Runs `script` as one transaction.
pub(crate) fn nft(script: &str) -> Result<(), Error> {
    run("nft", &["-f", "/dev/stdin"], script)
}

pub(crate) fn run(program: &'static str, arguments: &[&str], input: &str) -> Result<(), Error> {
    let attempt = || {
        let mut child = Command::new(program)
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        // If it ends without reading, its own words say more than the broken pipe.
        let _ = child
            .stdin
            .take()
            .map(|mut stdin| stdin.write_all(input.as_bytes()));
        child.wait_with_output()
    };
    let output = attempt().map_err(Error::system(format!("run {program}")))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    let words = stderr
        .split_whitespace()
        .filter(|word| !word.starts_with('^'))
        .take(60);
    if output.status.success() {
        Ok(())
    } else {
        Err(Error::Program {
            program,
            stderr: words.collect::<Vec<_>>().join(" "),
        })
    }
}
