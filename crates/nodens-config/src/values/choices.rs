//! The values that are one of a few words.

use std::str::FromStr;

use nodens_resolve::Dns64Prefix;
use nodens_wire::Name;
use nodens_zone::PodNames;

use super::ClusterDomain;
use crate::declare::Value;
use crate::plain::forward::Order;
use crate::spelling::not_one_of;

/// Makes an enum usable as a setting. A second word for a variant is accepted, but not offered.
macro_rules! words {
    ($type:ty: $($word:literal $(or $second:literal)? => $variant:ident),+) => {
        impl Value for $type {
            const WORDS: &[&str] = &[$($word),+];

            fn parse(text: &str) -> Result<Self, String> {
                match text.to_ascii_lowercase().as_str() {
                    $($word $(| $second)? => Ok(Self::$variant),)+
                    _ => Err(not_one_of(text, Self::WORDS)),
                }
            }
        }
    };
}

words!(Watch: "all" => All, "headless" => Headless, "services" => Services);
words!(PodNames: "canonical" => Canonical, "alias" => Alias, "off" => Off);
words!(Order: "sequential" => Sequential, "fastest" => Fastest, "random" => Random);
words!(ProtocolName: "udp" => Udp, "tcp" => Tcp, "tls" => Tls);
words!(LogFormat: "text" => Text, "json" => Json);
words!(LogLevel: "error" => Error, "warn" => Warn, "info" => Info, "debug" => Debug);
words!(EmptyServices: "resolve" or "off" => Resolve, "nxdomain" => Nxdomain);
words!(PrivateReverse: "forward" or "off" => Forward, "nxdomain" => Nxdomain);
words!(SameZone: "off" => Off, "prefer" => Prefer);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Switch(pub bool);

impl FromStr for Switch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "on" | "true" | "yes" => Ok(Self(true)),
            "off" | "false" | "no" => Ok(Self(false)),
            _ => Err(format!("{text:?} is neither on nor off")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Watch {
    All,
    Headless,
    Services,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProtocolName {
    Udp,
    Tcp,
    Tls,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PodRecords {
    Switch(Switch),
    Verified,
}

impl FromStr for PodRecords {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("verified") {
            return Ok(Self::Verified);
        }
        let switch = text.parse().map(Self::Switch);
        switch.map_err(|cause| cause + ", nor verified")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Fallthrough {
    Switch(Switch),
    Zone(Box<Name>),
}

impl FromStr for Fallthrough {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        text.parse().map(Self::Switch).or_else(|cause| {
            // A mistyped `on` must not pass for a zone.
            let is_zone = text.contains('.') && !text.contains('*');
            let zone = text.parse().ok().filter(|_| is_zone);
            zone.map(|zone| Self::Zone(Box::new(zone)))
                .ok_or(cause + ", nor a zone with a dot in it")
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ExternalDomain(pub Option<Name>);

impl FromStr for ExternalDomain {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(Switch(false)) => Ok(Self(None)),
            Ok(Switch(true)) => Err("give the domain, such as example.test".to_owned()),
            Err(_) => text.parse().map(|ClusterDomain(name)| Self(Some(name))),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Multicluster(pub Option<Name>);

impl FromStr for Multicluster {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = match text.parse() {
            Ok(Switch(true)) => "clusterset.local",
            _ => text,
        };
        text.parse().map(|ExternalDomain(name)| Self(name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dns64(pub Option<Dns64Prefix>);

impl FromStr for Dns64 {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(Switch(false)) => Ok(Self(None)),
            _ => text.parse().map(Some).map(Self),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EmptyServices {
    Resolve,
    Nxdomain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PrivateReverse {
    Forward,
    Nxdomain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SameZone {
    Off,
    Prefer,
}
