//! The values that objects of several kinds have, and what makes one valid.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;

use ecow::EcoString;
use nodens_wire::BadName;

/// Why an object cannot be served.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadObject {
    #[error("{field} {text:?} is not a DNS label of 1 to 63 letters, digits and dashes")]
    Label { field: &'static str, text: String },
    #[error("{field} {text:?} is not {expected}")]
    Value {
        field: &'static str,
        text: String,
        expected: &'static str,
    },
    #[error(transparent)]
    Name(#[from] BadName),
}

impl BadObject {
    /// The value at fault.
    pub fn text(&self) -> &str {
        match self {
            Self::Label { text, .. }
            | Self::Value { text, .. }
            | Self::Name(BadName { text, .. }) => text,
        }
    }

    pub fn value(field: &'static str, text: impl fmt::Display, expected: &'static str) -> Self {
        Self::Value {
            field,
            text: text.to_string(),
            expected,
        }
    }
}

pub(crate) fn label<'a>(field: &'static str, text: &'a str) -> Result<&'a str, BadObject> {
    if (1..=63).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    {
        Ok(text)
    } else {
        Err(BadObject::Label {
            field,
            text: text.to_owned(),
        })
    }
}

/// Reads an address as the API does: old objects may have leading zeros, which mean nothing.
pub fn parse_address(text: &str) -> Option<IpAddr> {
    text.parse()
        .ok()
        .map(|address: IpAddr| address.to_canonical())
        .or_else(|| {
            let octets: Vec<u8> = text
                .split('.')
                .map(|octet| octet.parse().ok())
                .collect::<Option<_>>()?;
            <[u8; 4]>::try_from(octets).ok().map(IpAddr::from)
        })
}

/// `namespace/name` in lower case, or the name alone for a Namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(Arc<str>);

/// Ends the id of a ServiceImport, which may have the name of a Service. No name can hold it.
pub(crate) const IMPORT_MARK: u8 = b'+';

impl Id {
    pub fn new(namespace: &str, name: &str) -> Self {
        let mut text = if namespace.is_empty() {
            name.to_owned()
        } else {
            [namespace, name].join("/")
        };
        text.make_ascii_lowercase();
        Self(text.into())
    }

    pub fn namespace(&self) -> &str {
        self.0
            .split_once('/')
            .map_or("", |(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        let text = self.unmarked();
        text.split_once('/').map_or(text, |(_, name)| name)
    }

    /// The id of the ServiceImport with this name.
    pub(crate) fn of_import(&self) -> Self {
        Self(format!("{}{}", self.unmarked(), char::from(IMPORT_MARK)).into())
    }

    #[inline]
    pub(crate) fn is_import(&self) -> bool {
        self.0.as_bytes().last() == Some(&IMPORT_MARK)
    }

    fn unmarked(&self) -> &str {
        &self.0[..self.0.len() - usize::from(self.is_import())]
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.unmarked().escape_debug().fmt(f)
    }
}

/// Lookups come as bytes off the wire.
impl Borrow<[u8]> for Id {
    fn borrow(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl Hash for Id {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_bytes().hash(state);
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// Empty for an unnamed port. Nearly every name is short enough to need no allocation.
    pub(crate) name: EcoString,
    pub(crate) protocol: PortProtocol,
    pub(crate) number: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PortProtocol {
    Tcp,
    Udp,
    Sctp,
}

impl PortProtocol {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Sctp => "sctp",
        }
    }
}

impl Port {
    /// An empty `protocol` is TCP.
    pub fn new(name: &str, protocol: &str, number: i32) -> Result<Self, BadObject> {
        let known = [PortProtocol::Tcp, PortProtocol::Udp, PortProtocol::Sctp]
            .into_iter()
            .find(|known| protocol.is_empty() || protocol.eq_ignore_ascii_case(known.as_str()));
        let name = if name.is_empty() {
            name
        } else {
            label("port name", name)?
        };
        Ok(Self {
            name: EcoString::from(name).to_ascii_lowercase(),
            protocol: known
                .ok_or_else(|| BadObject::value("protocol", protocol, "TCP, UDP or SCTP"))?,
            number: (u16::try_from(number).ok().filter(|&number| number != 0))
                .ok_or_else(|| BadObject::value("port", number, "between 1 and 65535"))?,
        })
    }
}
