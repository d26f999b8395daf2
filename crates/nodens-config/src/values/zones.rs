//! A zone, or a network that stands for its reverse zones.

use std::fmt;
use std::str::FromStr;

use ipnet::IpNet;
use nodens_wire::Name;

use super::Network;

/// A name without its buffer of 255 bytes, for where there may be very many.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SmallName(Box<[u8]>);

impl SmallName {
    pub(crate) fn new(name: &Name) -> Self {
        Self(name.as_bytes().into())
    }

    pub(crate) fn to_name(&self) -> Name {
        Name::from_wire(&self.0).expect("it was made from a name")
    }
}

impl std::borrow::Borrow<[u8]> for SmallName {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Zones {
    Name(SmallName),
    Network(IpNet),
}

impl Zones {
    pub(crate) fn names(&self) -> Vec<Name> {
        match self {
            Self::Name(name) => vec![name.to_name()],
            Self::Network(network) => Name::reverse_zones(*network),
        }
    }

    pub(crate) fn is_root(&self) -> bool {
        *self == Self::Name(SmallName::new(&Name::ROOT))
    }

    /// Such as `10.0.0.0/33`. A reverse zone of RFC 2317 has a slash too, but ends in `arpa`.
    pub(crate) fn is_mistyped_network(&self) -> bool {
        matches!(self, Self::Name(name) if name.0.contains(&b'/') && !name.to_name().is_reverse_v4())
    }
}

impl FromStr for Zones {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(Network(network)) = text.parse() {
            return Ok(Self::Network(network.trunc()));
        }
        let name = text.parse().map_err(|error| format!("{error}"))?;
        Ok(Self::Name(SmallName::new(&name)))
    }
}

impl fmt::Display for Zones {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.to_name().fmt(f),
            Self::Network(network) => network.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_stands_for_its_reverse_zones() {
        for (text, want) in [
            ("172.16.0.0/16", "16.172.in-addr.arpa"),
            ("172.16.9.9/16", "16.172.in-addr.arpa"),
            ("10.2.0.0/15", "2.10.in-addr.arpa 3.10.in-addr.arpa"),
            ("192.0.2.7", "7.2.0.192.in-addr.arpa"),
            ("0.0.0.0/0", "in-addr.arpa"),
            ("FC00::/7", "c.f.ip6.arpa d.f.ip6.arpa"),
            ("0/25.2.0.192.in-addr.arpa", "0/25.2.0.192.in-addr.arpa"),
        ] {
            let zones: Zones = text.parse().unwrap();
            let want: Vec<Name> = want.split(' ').map(|name| name.parse().unwrap()).collect();
            assert_eq!(zones.names(), want, "{text}");
            assert!(!zones.is_mistyped_network(), "{text}");
        }
        assert!(
            "10.0.0.0/33"
                .parse::<Zones>()
                .unwrap()
                .is_mistyped_network()
        );
    }
}
