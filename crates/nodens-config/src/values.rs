//! The kinds of value that settings have, as people type them.

mod choices;
mod zones;

use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use nodens_wire::Name;
use nodens_zone::{Id, Selector};

pub(crate) use self::choices::{
    Dns64, EmptyServices, ExternalDomain, Fallthrough, Multicluster, PodRecords, PrivateReverse,
    ProtocolName, SameZone, Switch, Watch,
};
pub use self::choices::{LogFormat, LogLevel};
pub(crate) use self::zones::{SmallName, Zones};
use crate::declare::Value;
use crate::machine;

/// Makes types that implement [`FromStr`] usable as settings.
macro_rules! from_str {
    ($($type:ty),+) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|cause| format!("{cause}"))
            }
        }
    )+};
}

from_str!(
    AdminAddress,
    ListenAddress,
    ServerAddress,
    Destination,
    Network,
    http::Uri
);
from_str!(
    ClusterDomain,
    ExternalDomain,
    Multicluster,
    NamespaceName,
    ServiceName,
    NodeName,
    NodeZone
);
from_str!(Span, Seconds, ByteSize, UdpSize, MetricsPrefix, String);
from_str!(Switch, MaxRate, PodRecords, Fallthrough, Dns64);

impl Value for NonZeroUsize {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
            .map_err(|_| format!("{text:?} is not a whole number above 0"))
    }
}

impl Value for PathBuf {
    const IS_PATH: bool = true;
    const MAY_HOLD_COMMAS: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty())
            .then(|| text.into())
            .ok_or_else(|| "the path is empty".to_owned())
    }
}

impl Value for Selector {
    const MAY_HOLD_COMMAS: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

/// `IP` or `IP:PORT`. A link-local IPv6 address may end in `%interface`.
fn socket_address(text: &str, default_port: u16) -> Result<SocketAddr, String> {
    let parse = |text: &str| {
        // Brackets suit IPv4 too, so that a manifest can put them round either family.
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                (host, port.parse().ok()?)
            }
            _ => (text, default_port),
        };
        let host = host.trim_matches(['[', ']']);
        let Some((address, interface)) = host.split_once('%') else {
            return Some(SocketAddr::new(host.parse().ok()?, port));
        };
        let scope = interface
            .parse()
            .ok()
            .or_else(|| machine::interface_index(interface))?;
        Some(SocketAddrV6::new(address.parse().ok()?, port, 0, scope).into())
    };
    parse(text.trim()).ok_or_else(|| {
        format!("{text:?} is not an IP address with an optional port, such as 192.0.2.1 or [2001:db8::1]:53")
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AdminAddress(pub SocketAddr);

impl FromStr for AdminAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        socket_address(text, 9253).map(Self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ListenAddress(pub SocketAddr);

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        socket_address(text, 53).map(Self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServerAddress(pub SocketAddr);

impl FromStr for ServerAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match socket_address(text, 53)? {
            address if address.port() == 0 || address.ip().is_unspecified() => {
                Err(format!("{text:?} is not an address to send to"))
            }
            address => Ok(Self(address)),
        }
    }
}

/// An upstream of a route.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Destination {
    ClusterDns,
    /// These two ask nobody.
    Nxdomain,
    Refuse,
    /// Only a stub domain of the `kube-dns` ConfigMap can have one.
    Named {
        name: Box<Name>,
        port: Option<u16>,
    },
    /// They differ in the default port.
    Address {
        plain: SocketAddr,
        tls: SocketAddr,
    },
}

impl Destination {
    pub(crate) fn address(text: &str) -> Result<Self, String> {
        Ok(Self::Address {
            plain: text.parse::<ServerAddress>()?.0,
            tls: socket_address(text, 853)?,
        })
    }
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once("://") {
            Some((scheme, address)) => Err(format!(
                "write {address:?} alone, and set protocol to {scheme:?}"
            )),
            None if text.trim().eq_ignore_ascii_case("cluster-dns") => Ok(Self::ClusterDns),
            None => match text.trim().to_ascii_lowercase().as_str() {
                "nxdomain" => Ok(Self::Nxdomain),
                "refuse" | "refused" => Ok(Self::Refuse),
                _ => Self::address(text)
                    .map_err(|cause| cause + ", nor the word cluster-dns, nxdomain or refuse"),
            },
        }
    }
}

/// `10.244.0.0/16`, or one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Network(pub IpNet);

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let network = text
            .trim()
            .parse()
            .or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
        network
            .map(Self)
            .map_err(|_| format!("{text:?} is not a network, such as 10.244.0.0/16"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClusterDomain(pub Name);

impl FromStr for ClusterDomain {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name: Name = text.parse().map_err(|error| format!("{error}"))?;
        if text.contains('*') {
            return Err(format!(
                "{text:?} is a wildcard; a domain covers the names beneath it"
            ));
        }
        if name == Name::ROOT || name.child([&b"hostmaster"[..]]).is_none() {
            return Err(format!(
                "{text:?} cannot be a cluster domain: it is the root, or leaves no room for names"
            ));
        }
        Ok(Self(name))
    }
}

fn is_label(text: &str) -> bool {
    !text.is_empty() && (text.bytes()).all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NamespaceName(pub String);

impl FromStr for NamespaceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase();
        is_label(&name)
            .then_some(Self(name))
            .ok_or_else(|| format!("{text:?} is not a namespace's name"))
    }
}

/// It may be empty, as the downward API gives a label that the pod does not have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeZone(pub String);

impl FromStr for NodeZone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let zone = text.trim().to_ascii_lowercase();
        let is_valid = zone.len() <= 63
            && (zone.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        is_valid.then_some(Self(zone)).ok_or_else(|| {
            format!("{text:?} is not a zone, as in the label topology.kubernetes.io/zone")
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ServiceName(pub Id);

impl FromStr for ServiceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text
            .split_once('/')
            .filter(|(namespace, name)| is_label(namespace) && is_label(name));
        parts
            .map(|(namespace, name)| Self(Id::new(namespace, name)))
            .ok_or_else(|| format!("{text:?} is not NAMESPACE/NAME"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeName(pub String);

impl FromStr for NodeName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let valid = !text.is_empty()
            && text
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
        if valid {
            Ok(Self(text.to_ascii_lowercase()))
        } else {
            Err(format!("{text:?} is not a node's name"))
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MetricsPrefix(pub String);

impl FromStr for MetricsPrefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = text.trim_end_matches('_').to_ascii_lowercase();
        let valid = word.starts_with(|first: char| first.is_ascii_alphabetic())
            && word
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if valid {
            Ok(Self(word))
        } else {
            Err(format!(
                "{text:?} cannot start a metric's name: use letters, digits and underscores"
            ))
        }
    }
}

/// `30s`, `5m`, `1h 30m`, or a number of seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The largest TTL (RFC 2181, 8), and far from where clocks overflow.
        const LONGEST: Duration = Duration::from_secs(i32::MAX as u64);
        let seconds = text.trim().parse().map(Duration::from_secs);
        let span = seconds
            .or_else(|_| humantime::parse_duration(&text.to_ascii_lowercase()))
            .ok();
        span.filter(|&span| span <= LONGEST)
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a time, such as 30s or 5m"))
    }
}

/// A [`Span`] of whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seconds(pub u32);

impl FromStr for Seconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Span(span) = text.parse()?;
        let whole = u32::try_from(span.as_secs())
            .ok()
            .filter(|_| span.subsec_nanos() == 0);
        whole
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a whole number of seconds"))
    }
}

/// Bytes, with Kubernetes' suffixes or the usual ones: `8Mi`, `8MiB`, `8M`, `8MB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ByteSize(pub u64);

impl FromStr for ByteSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let digits = lower.trim_end_matches(char::is_alphabetic);
        let units = [
            ("", 1),
            ("k", 1000),
            ("m", 1_000_000),
            ("g", 1_000_000_000),
            ("ki", 1 << 10),
            ("mi", 1 << 20),
            ("gi", 1 << 30),
        ];
        let unit = units
            .into_iter()
            .find(|(name, _)| *name == lower[digits.len()..].trim_end_matches('b'));
        let bytes = unit.and_then(|(_, unit)| digits.trim().parse::<u64>().ok()?.checked_mul(unit));
        bytes
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a size, such as 512Ki or 8Mi"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct UdpSize(pub u16);

impl FromStr for UdpSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Every client takes the first, and the second is all that a datagram holds over IPv4.
        match u16::try_from(text.parse::<ByteSize>()?.0) {
            Ok(size @ 512..=65507) => Ok(Self(size)),
            _ => Err(format!("{text:?} is not between 512 and 65507 bytes")),
        }
    }
}

/// Packets a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MaxRate(pub Option<u32>);

impl FromStr for MaxRate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.parse(), text.parse()) {
            // Health checks alone can take four packets a second.
            (Ok(rate @ 10..), _) => Ok(Self(Some(rate))),
            (_, Ok(Switch(false))) => Ok(Self(None)),
            _ => Err(format!(
                "{text:?} is neither off nor a whole number of packets a second, from 10 up"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_takes_port_53_unless_it_has_one() {
        for (text, want) in [
            ("192.0.2.1", "192.0.2.1:53"),
            ("192.0.2.1:5353", "192.0.2.1:5353"),
            ("[192.0.2.1]:54", "192.0.2.1:54"),
            ("2001:db8::1", "[2001:db8::1]:53"),
            ("[2001:db8::1]", "[2001:db8::1]:53"),
            ("[2001:db8::1]:54", "[2001:db8::1]:54"),
            ("fe80::1%lo", "[fe80::1%1]:53"),
        ] {
            assert_eq!(text.parse::<ListenAddress>().unwrap().0.to_string(), want);
        }
        assert!("dns.example".parse::<ListenAddress>().is_err());
    }

    #[test]
    fn sizes_and_times_read_as_people_write_them() {
        let sizes =
            ["4096", "8Mi", "8 MiB", "2k", "1GB"].map(|text| text.parse::<ByteSize>().unwrap().0);
        assert_eq!(sizes, [4096, 8 << 20, 8 << 20, 2000, 1_000_000_000]);
        assert_eq!(
            ["5", "5s", "2m", "1H"].map(|text| text.parse::<Seconds>().unwrap().0),
            [5, 5, 120, 3600]
        );
        assert!(
            ["-1", "500ms", "soon", "100y"]
                .iter()
                .all(|text| text.parse::<Seconds>().is_err())
        );
    }
}
