//! IPv4 addresses within a NAT64 prefix (RFC 6052, 2.2).

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::Ipv6Net;

/// This octet is always zero, and an IPv4 address goes round it.
const RESERVED: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dns64Prefix(Ipv6Net);

impl Dns64Prefix {
    /// Where the four octets go.
    fn places(self) -> impl Iterator<Item = usize> {
        let first = usize::from(self.0.prefix_len() / 8);
        (first..16).filter(|&at| at != RESERVED).take(4)
    }

    /// How many of an address's 32 digits follow it.
    pub(crate) fn free_digits(self) -> usize {
        usize::from(128 - self.0.prefix_len()) / 4
    }

    pub(crate) fn embed(self, address: Ipv4Addr) -> Ipv6Addr {
        let mut octets = self.0.network().octets();
        for (at, octet) in self.places().zip(address.octets()) {
            octets[at] = octet;
        }
        octets.into()
    }

    pub(crate) fn extract(self, address: Ipv6Addr) -> Option<Ipv4Addr> {
        let mut octets = [0; 4];
        for (octet, at) in octets.iter_mut().zip(self.places()) {
            *octet = address.octets()[at];
        }
        Some(octets.into()).filter(|&inner| self.embed(inner) == address)
    }
}

impl FromStr for Dns64Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_valid = |prefix: &Ipv6Net| {
            matches!(prefix.prefix_len(), 32 | 40 | 48 | 56 | 64 | 96)
                && prefix.addr() == prefix.network()
                && prefix.addr().octets()[RESERVED] == 0
        };
        let prefix = text.trim().parse().ok().filter(is_valid);
        prefix.map(Self).ok_or_else(|| {
            format!(
                "{text:?} is not a NAT64 prefix, such as 64:ff9b::/96: one of 32, 40, 48, 56, 64 or 96 bits, with bits 64 to 71 zero"
            )
        })
    }
}

impl fmt::Display for Dns64Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The examples of RFC 6052, 2.4.
    #[test]
    fn an_address_goes_into_a_prefix_of_each_length_and_comes_back() {
        let inner = Ipv4Addr::new(192, 0, 2, 33);
        for (prefix, outer) in [
            ("2001:db8::/32", "2001:db8:c000:221::"),
            ("2001:db8:100::/40", "2001:db8:1c0:2:21::"),
            ("2001:db8:122::/48", "2001:db8:122:c000:2:2100::"),
            ("2001:db8:122:300::/56", "2001:db8:122:3c0:0:221::"),
            ("2001:db8:122:344::/64", "2001:db8:122:344:c0:2:2100:0"),
            ("64:ff9b::/96", "64:ff9b::192.0.2.33"),
        ] {
            let prefix: Dns64Prefix = prefix.parse().unwrap();
            let outer = outer.parse().unwrap();
            assert_eq!(prefix.embed(inner), outer);
            assert_eq!(prefix.extract(outer), Some(inner));
            assert_eq!(prefix.extract("2001:db8::1".parse().unwrap()), None);
        }
        for text in [
            "64:ff9b::",
            "64:ff9b::/95",
            "64:ff9b::1/96",
            "64:ff9b:0:0:100::/96",
            "10.0.0.0/32",
        ] {
            assert!(text.parse::<Dns64Prefix>().is_err(), "{text}");
        }
    }
}
