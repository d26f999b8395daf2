//! The labels that stand for endpoints beneath a Service's name.

use std::net::IpAddr;

/// The ways to claim a label. An earlier one takes it from a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    Hostname,
    PodName,
    Address,
}

/// A label, and where an endpoint gets it from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Label<'a> {
    Hostname(&'a [u8]),
    PodName(&'a [u8]),
    Address(IpAddr),
}

impl Label<'_> {
    pub(crate) fn rank(self) -> Rank {
        match self {
            Self::Hostname(_) => Rank::Hostname,
            Self::PodName(_) => Rank::PodName,
            Self::Address(_) => Rank::Address,
        }
    }
}
