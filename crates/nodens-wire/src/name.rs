//! Domain names, held as lower-case wire bytes so that comparing two is comparing bytes.

use std::borrow::Borrow;
use std::fmt::{self, Write as _};
use std::hash::{Hash, Hasher};
use std::io::Write as _;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

pub(crate) const MAX_NAME: usize = 255;
pub(crate) const MAX_LABEL: u8 = 63;
const REVERSE_V4: &[u8] = b"\x07in-addr\x04arpa\0";
const REVERSE_V6: &[u8] = b"\x03ip6\x04arpa\0";

/// An absolute name. It lives on the stack.
#[derive(Clone)]
pub struct Name {
    len: u8,
    bytes: [u8; MAX_NAME],
}

/// Why a text is not a name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a DNS name: {why}")]
pub struct BadName {
    pub text: String,
    pub why: &'static str,
}

impl Name {
    pub const ROOT: Self = Self {
        len: 1,
        bytes: [0; MAX_NAME],
    };

    /// The uncompressed name that `wire` starts with.
    #[inline]
    pub fn from_wire(wire: &[u8]) -> Option<Self> {
        let wire = wire.get(..wire_len(wire)?)?;
        let mut name = Self {
            len: u8::try_from(wire.len()).ok()?,
            ..Self::ROOT
        };
        // Length bytes are below 64, so lower-casing leaves them alone.
        for (to, from) in name.bytes.iter_mut().zip(wire) {
            *to = from.to_ascii_lowercase();
        }
        Some(name)
    }

    /// `labels` in front of this name, unless one of them or the whole is too long.
    pub fn child<'a>(&self, labels: impl IntoIterator<Item = &'a [u8]>) -> Option<Self> {
        let mut bytes = [0; MAX_NAME];
        let mut rest = bytes.as_mut_slice();
        for label in labels {
            let len = u8::try_from(label.len())
                .ok()
                .filter(|len| (1..=MAX_LABEL).contains(len))?;
            rest.write_all(&[len])
                .and_then(|()| rest.write_all(label))
                .ok()?;
        }
        rest.write_all(self.as_bytes()).ok()?;
        Self::from_wire(&bytes)
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.len.into()).unwrap_or_default()
    }

    pub fn labels(&self) -> Labels<'_> {
        Labels(self.as_bytes())
    }

    /// The wire bytes of this name and of each name above it, down to the root.
    pub fn suffixes(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::successors(Some(self.as_bytes()), |wire| Some(split_label(wire)?.1))
    }

    /// The labels in front of `zone`, if this name is `zone` or lies beneath it.
    #[inline]
    pub fn below(&self, zone: &Self) -> Option<Labels<'_>> {
        self.below_wire(zone.as_bytes())
    }

    #[inline]
    fn below_wire(&self, zone: &[u8]) -> Option<Labels<'_>> {
        let front = self.as_bytes().strip_suffix(zone)?;
        // The zone's bytes could also be the end of a label.
        let mut rest = front;
        while !rest.is_empty() {
            rest = split_label(rest)?.1;
        }
        Some(Labels(front))
    }

    /// Whether this name lies in `in-addr.arpa`.
    #[inline]
    pub fn is_reverse_v4(&self) -> bool {
        self.below_wire(REVERSE_V4).is_some()
    }

    /// Whether this name lies in `ip6.arpa`.
    #[inline]
    pub fn is_reverse_v6(&self) -> bool {
        self.below_wire(REVERSE_V6).is_some()
    }

    /// The name that holds the PTR of `address`.
    pub fn reverse(address: IpAddr) -> Self {
        let text = hickory_proto::rr::Name::from(address).to_ascii();
        text.parse().expect("a reverse name is digits and dots")
    }

    /// One zone if the prefix ends where a label does, and else each zone of the next longer prefix that does.
    pub fn reverse_zones(network: IpNet) -> Vec<Self> {
        let label_bits = if network.addr().is_ipv4() { 8 } else { 4 };
        let length = network.prefix_len().next_multiple_of(label_bits);
        let host_labels = usize::from((network.max_prefix_len() - length) / label_bits);
        let zone = |subnet: IpNet| {
            let address = Self::reverse(subnet.network());
            Self::from_wire(address.suffixes().nth(host_labels)?)
        };
        let subnets = network.trunc().subnets(length).into_iter().flatten();
        subnets.filter_map(zone).collect()
    }

    /// The address whose PTR this name holds.
    #[inline]
    pub fn reversed_address(&self) -> Option<IpAddr> {
        if let Some(mut labels) = self.below_wire(REVERSE_V4) {
            let mut octets = [0; 4];
            for octet in octets.iter_mut().rev() {
                let label = labels
                    .next()
                    .filter(|label| matches!(label, [b'0'] | [b'1'..=b'9', ..]))?;
                *octet = str::from_utf8(label).ok()?.parse().ok()?;
            }
            return labels.next().is_none().then(|| octets.into());
        }
        let mut labels = self.below_wire(REVERSE_V6)?;
        let mut bits = 0;
        for shift in (0..128).step_by(4) {
            let &[digit] = labels.next()? else {
                return None;
            };
            bits |= u128::from(char::from(digit).to_digit(16)?) << shift;
        }
        labels.next().is_none().then(|| IpAddr::V6(bits.into()))
    }
}

/// The first label of `wire` and what follows it. The root has none.
#[inline]
pub(crate) fn split_label(wire: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&len, rest) = wire
        .split_first()
        .filter(|(len, _)| (1..=MAX_LABEL).contains(len))?;
    rest.split_at_checked(len.into())
}

/// The length of the uncompressed name that `wire` starts with.
#[inline]
pub(crate) fn wire_len(wire: &[u8]) -> Option<usize> {
    let mut rest = wire;
    while *rest.first()? != 0 {
        rest = split_label(rest)?.1;
    }
    Some(wire.len() - rest.len() + 1).filter(|&len| len <= MAX_NAME)
}

/// Labels from left to right.
#[derive(Clone)]
pub struct Labels<'a>(&'a [u8]);

impl<'a> Iterator for Labels<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (label, rest) = split_label(self.0)?;
        self.0 = rest;
        Some(label)
    }
}

/// Reads a name as people type it: in any letter case, with or without the final dot.
impl FromStr for Name {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let bad = |why| BadName {
            text: text.to_owned(),
            why,
        };
        if text == "." {
            return Ok(Self::ROOT);
        }
        let labels = text.strip_suffix('.').unwrap_or(text).split('.');
        if labels.clone().any(str::is_empty) {
            return Err(bad("it has an empty label"));
        }
        if !text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_./*".contains(&byte))
        {
            return Err(bad(
                "only letters, digits, dashes and underscores stand between the dots",
            ));
        }
        Self::ROOT
            .child(labels.map(str::as_bytes))
            .ok_or_else(|| bad("a label has at most 63 characters, and a name 253"))
    }
}

/// Zone-file text, with the final dot. Clients choose the bytes, so anything unusual is escaped.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.len == 1 {
            return f.write_char('.');
        }
        for label in self.labels() {
            for &byte in label {
                if byte.is_ascii_alphanumeric() || b"-_/*".contains(&byte) {
                    f.write_char(byte.into())?;
                } else {
                    write!(f, "\\{byte:03}")?;
                }
            }
            f.write_char('.')?;
        }
        Ok(())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_bytes().hash(state);
    }
}

impl Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        self.as_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> Name {
        text.parse().unwrap()
    }

    #[test]
    fn case_and_the_final_dot_make_no_difference() {
        assert_eq!(name("Web.SHOP"), name("web.shop."));
        assert_eq!(name("Web.SHOP").to_string(), "web.shop.");
    }

    #[test]
    fn malformed_text_is_refused() {
        let too_long = vec!["a".repeat(63); 4].join(".");
        for text in [
            "",
            "a..b",
            ".a",
            "a b",
            "é.example",
            &"a".repeat(64),
            &too_long,
        ] {
            assert!(text.parse::<Name>().is_err(), "{text}");
        }
        assert_eq!(name(&too_long[..253]).as_bytes().len(), 255);
    }

    #[test]
    fn a_zone_ends_a_name_only_at_a_label() {
        let inside_a_label = Name::from_wire(b"\x07x\x05local\0").unwrap();
        assert!(inside_a_label.below(&name("local")).is_none());
        assert_eq!(
            name("a.b.local")
                .below(&name("local"))
                .unwrap()
                .collect::<Vec<_>>(),
            [b"a", b"b"]
        );
    }

    #[test]
    fn strange_bytes_stay_text() {
        assert_eq!(
            Name::from_wire(b"\x04a\n.\"\0").unwrap().to_string(),
            r"a\010\046\034."
        );
    }

    #[test]
    fn only_the_usual_spelling_of_a_reverse_name_is_an_address() {
        for address in ["10.0.20.255", "fd00:10::b"].map(|text| text.parse().unwrap()) {
            assert_eq!(Name::reverse(address).reversed_address(), Some(address));
        }
        for front in ["1.0.10", "01.0.0.10", "256.0.0.10", "1.1.0.0.10"] {
            assert_eq!(
                name(&format!("{front}.in-addr.arpa")).reversed_address(),
                None,
                "{front}"
            );
        }
    }
}
