//! What a lookup finds: a name that exists, an alias, or nothing.

use std::io::Write as _;
use std::net::IpAddr;

use nodens_wire::{Full, Name, Type};

use crate::answer::endpoints::Endpoints;
use crate::answer::members::Members;
use crate::answer::ports::PortFilter;
use crate::index::budget::Budget;
use crate::index::snapshot::Coverage;
use crate::model::label::Label;
use crate::model::slice::Endpoint;
use crate::{Service, Zone, ZoneConfig};

pub enum Lookup<'a> {
    /// The name exists, perhaps with no record of the type asked. NXDOMAIN for such a name would
    /// say that no name below it exists either (RFC 8020).
    Found(ZoneNode<'a>),
    /// The name has a CNAME with this target.
    Alias(&'a Name),
    NoSuchName,
    /// The name may be the cluster's, but this snapshot cannot tell, or not within a query's budget.
    Unknown,
    NotOurs,
}

pub(super) const NAME_SERVER: [&[u8]; 2] = [b"ns", b"dns"];

/// A name that exists.
#[derive(Clone, Copy)]
pub struct ZoneNode<'a> {
    pub(crate) zone: &'a Zone,
    pub(crate) config: &'a ZoneConfig,
    pub(crate) kind: NameKind<'a>,
    /// What the lookup has left of the budget.
    pub(crate) steps: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum NameKind<'a> {
    /// An empty non-terminal: it has no records, but there are names beneath it.
    Empty,
    Apex,
    NameServer,
    /// With the data of its TXT record.
    Version(&'static [u8]),
    Pod(IpAddr),
    Service(Members<'a>),
    Label(Members<'a>, Label<'a>),
    Port(Members<'a>, PortFilter<'a>),
    /// The Service's name in the external domain, or with a filter one of its SRV names there.
    External(&'a Service, PortFilter<'a>),
    ReverseOfService(Members<'a>),
    ReverseOfEndpoints(IpAddr),
}

/// The objects behind a record.
#[derive(Clone, Copy, Default)]
pub(crate) struct Origin<'a> {
    pub service: Option<&'a Service>,
    pub endpoint: Option<Endpoint<'a>>,
}

impl<'a> Origin<'a> {
    pub(crate) fn of(service: &'a Service) -> Self {
        Self {
            service: Some(service),
            endpoint: None,
        }
    }

    pub(crate) fn new(all: Endpoints<'a, '_>, endpoint: Option<Endpoint<'a>>) -> Self {
        Self {
            service: Some(all.service),
            endpoint,
        }
    }
}

/// Takes each record's type, data and origin, until it has had enough.
pub(crate) trait Sink<'a>: FnMut(Type, &[u8], Origin<'a>) -> Result<(), Full> {}
impl<'a, F: FnMut(Type, &[u8], Origin<'a>) -> Result<(), Full>> Sink<'a> for F {}

impl<'a> ZoneNode<'a> {
    /// Whether it is an endpoint's label that CoreDNS may not know.
    pub fn is_pod_name(self) -> bool {
        matches!(
            self.kind,
            NameKind::Label(_, Label::PodName(_) | Label::Address(_))
        )
    }

    /// Whether slices that this zone lacks may give it more PTRs.
    pub fn may_lack_pointers(self) -> bool {
        matches!(self.kind, NameKind::ReverseOfEndpoints(_)) && self.zone.coverage != Coverage::All
    }

    /// Whether it is there only for the names beneath it.
    pub fn is_only_a_parent(self) -> bool {
        matches!(self.kind, NameKind::Empty | NameKind::Apex)
    }

    #[inline]
    pub(crate) fn endpoints<'b>(self, members: Members<'a>, budget: &'b Budget) -> Endpoints<'a, 'b>
    where
        'a: 'b,
    {
        Endpoints::new(self.zone, self.config, members, budget)
    }
}

impl Zone {
    #[inline]
    pub(super) fn found<'a>(
        &'a self,
        config: &'a ZoneConfig,
        kind: NameKind<'a>,
        budget: &Budget,
    ) -> Lookup<'a> {
        Lookup::Found(ZoneNode {
            zone: self,
            config,
            kind,
            steps: budget.left(),
        })
    }
}

pub(super) fn cname(target: &Name) -> Lookup<'_> {
    if is_address(target) {
        Lookup::NoSuchName
    } else {
        Lookup::Alias(target)
    }
}

/// The API takes dotted digits for a name, but no such name exists.
pub(crate) fn is_address(name: &Name) -> bool {
    let octet = |label: &[u8]| str::from_utf8(label).is_ok_and(|text| text.parse::<u8>().is_ok());
    name.labels().all(octet) && name.labels().count() == 4
}

/// Calls `then` with `parts` end to end, on the stack.
#[inline]
pub(super) fn joined<T>(parts: &[&[u8]], then: impl FnOnce(&[u8]) -> T) -> T {
    const CAPACITY: usize = 560;
    let mut buffer = [0; CAPACITY];
    let mut rest = buffer.as_mut_slice();
    for part in parts {
        rest.write_all(part)
            .expect("two names and a few numbers fit");
    }
    let len = CAPACITY - rest.len();
    then(&buffer[..len])
}
