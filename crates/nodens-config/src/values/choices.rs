//! The values that are one of a few words.

use std::str::FromStr;

use nodens_resolve::Dns64Prefix;
use nodens_wire::Name;

use super::ClusterDomain;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Watch {
    All,
    Headless,
    Services,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum PodNames {
    Canonical,
    Alias,
    Off,
}

impl From<PodNames> for nodens_zone::PodNames {
    fn from(mode: PodNames) -> Self {
        match mode {
            PodNames::Canonical => Self::Canonical,
            PodNames::Alias => Self::Alias,
            PodNames::Off => Self::Off,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Order {
    Sequential,
    Fastest,
    Random,
}

impl From<Order> for crate::Order {
    fn from(order: Order) -> Self {
        match order {
            Order::Sequential => Self::Sequential,
            Order::Fastest => Self::Fastest,
            Order::Random => Self::Random,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum ProtocolName {
    Udp,
    Tcp,
    Tls,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum EmptyServices {
    #[value(alias = "off")]
    Resolve,
    Nxdomain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum PrivateReverse {
    #[value(alias = "off")]
    Forward,
    Nxdomain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum SameZone {
    Off,
    Prefer,
}
