//! The records at a name, encoded when asked for.

use std::io::Write as _;
use std::net::IpAddr;

use nodens_wire::{Full, Name, Record, Type};

use crate::answer::endpoints::{Endpoints, MAX_VISITED};
use crate::answer::record_type::RecordType;
use crate::model::label::Label;
use crate::model::slice::Endpoint;
use crate::{AddressType, Port, Service, Zone, ZoneConfig};

/// The version of the Kubernetes DNS specification, as the data of a TXT record.
const DNS_VERSION: &[u8] = b"\x051.1.0";
const NAME_SERVER: [&[u8]; 2] = [b"ns", b"dns"];
/// The same for all, and not 0, which some clients take to mean "never".
const SRV_WEIGHT: u16 = 100;

/// A name that exists.
#[derive(Clone, Copy)]
pub struct ZoneNode<'a> {
    pub(crate) zone: &'a Zone,
    pub(crate) config: &'a ZoneConfig,
    pub(crate) kind: NameKind<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum NameKind<'a> {
    /// It has only names beneath it.
    Empty,
    Apex,
    NameServer,
    Version,
    Pod(IpAddr),
    Service(Endpoints<'a>),
    Label(Endpoints<'a>, Label<'a>),
    Port(Endpoints<'a>, PortFilter<'a>),
    ReverseOfService(Endpoints<'a>),
    ReverseOfEndpoints(IpAddr),
}

#[derive(Clone, Copy)]
pub(crate) enum PortFilter<'a> {
    All,
    /// The named ports of one protocol.
    Protocol(&'a [u8]),
    Named {
        name: &'a [u8],
        protocol: &'a [u8],
    },
}

impl PortFilter<'_> {
    fn passes(self, port: &Port) -> bool {
        let named_for = |protocol: &[u8]| {
            !port.name.is_empty() && port.protocol.as_str().as_bytes() == protocol
        };
        match self {
            Self::All => true,
            Self::Protocol(protocol) => named_for(protocol),
            Self::Named { name, protocol } => named_for(protocol) && port.name.as_bytes() == name,
        }
    }

    /// The numbers of the ports that pass, each once: TCP and UDP often share one.
    pub(crate) fn numbers(self, ports: &[Port]) -> impl Iterator<Item = u16> {
        let passing = ports
            .iter()
            .filter(move |port| self.passes(port))
            .map(|port| port.number);
        let is_new = {
            let passing = passing.clone();
            move |&(at, number): &(usize, u16)| {
                !passing.clone().take(at).any(|earlier| earlier == number)
            }
        };
        passing.enumerate().filter(is_new).map(|(_, number)| number)
    }
}

/// The objects behind a record.
#[derive(Clone, Copy, Default)]
pub(crate) struct Origin<'a> {
    pub service: Option<&'a Service>,
    pub endpoint: Option<Endpoint<'a>>,
}

impl<'a> Origin<'a> {
    fn new(all: Endpoints<'a>, endpoint: Option<Endpoint<'a>>) -> Self {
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

    /// Hands `push` each record of `qtype`, owned by `owner`, and returns whether there was any.
    /// `rotation` picks the first of a set; a fresh random number each time spreads the clients.
    #[inline]
    pub fn records(
        self,
        owner: &Name,
        qtype: Type,
        rotation: u32,
        mut push: impl FnMut(Record<'_>) -> Result<(), Full>,
    ) -> bool {
        let owner = owner.as_bytes();
        let ttl = self.config.ttl;
        self.each(qtype, rotation, |rtype, rdata, _| {
            push(Record {
                owner,
                rtype,
                ttl,
                rdata,
            })
        })
    }

    /// Hands `push` the name and the node of each SRV target, once, for the additional section.
    pub fn targets(
        self,
        rotation: u32,
        mut push: impl FnMut(&Name, Self) -> Result<(), Full>,
    ) -> Result<(), Full> {
        let Some((all, label, filter)) = self.srv_scope() else {
            return Ok(());
        };
        let mut target = |label: Option<Label<'a>>| {
            let kind = label.map_or(NameKind::Service(all), |label| NameKind::Label(all, label));
            all.name(label)
                .map_or(Ok(()), |name| push(&name, Self { kind, ..self }))
        };
        if label.is_none() && !all.service.is_headless() {
            return target(None);
        }
        let has_port =
            |endpoint: Endpoint<'_>| filter.numbers(&endpoint.slice.ports).next().is_some();
        srv_endpoints(all, label, filter, rotation, |this, lead| {
            if is_first_target(all, label, this, lead, has_port) {
                target(Some(this.1))
            } else {
                Ok(())
            }
        })
    }

    #[inline]
    pub(crate) fn each(self, qtype: Type, rotation: u32, mut sink: impl Sink<'a>) -> bool {
        for rtype in RecordType::ALL {
            if qtype != rtype.on_wire() && qtype != Type::ANY {
                continue;
            }
            let mut found = false;
            // A full reply only ends the walk.
            let _ = self.walk(rtype, rotation, |rtype, rdata: &[u8], origin| {
                found = true;
                sink(rtype, rdata, origin)
            });
            // For ANY, one set stands for all (RFC 8482, 4.1).
            if found || qtype != Type::ANY {
                return found;
            }
        }
        false
    }

    #[inline]
    fn walk(self, wanted: RecordType, rotation: u32, mut sink: impl Sink<'a>) -> Result<(), Full> {
        let Self { zone, config, kind } = self;
        let rtype = wanted.on_wire();
        let plain = Origin::default();
        match wanted {
            RecordType::A | RecordType::Aaaa => {
                self.addresses(rtype, rotation, |address, origin| match (address, rtype) {
                    (IpAddr::V4(address), Type::A) => sink(rtype, &address.octets(), origin),
                    (IpAddr::V6(address), Type::AAAA) => sink(rtype, &address.octets(), origin),
                    _ => Ok(()),
                })
            }
            RecordType::Srv => self.services(rotation, sink),
            RecordType::Ptr => match kind {
                NameKind::ReverseOfService(all) => all.name(None).map_or(Ok(()), |name| {
                    sink(rtype, name.as_bytes(), Origin::new(all, None))
                }),
                NameKind::ReverseOfEndpoints(address) => zone
                    .pointers(config, address)
                    .try_for_each(|(name, origin)| sink(rtype, name.as_bytes(), origin)),
                _ => Ok(()),
            },
            RecordType::Txt => match kind {
                NameKind::Version => sink(rtype, DNS_VERSION, plain),
                _ => Ok(()),
            },
            RecordType::Soa => match kind {
                NameKind::Apex => zone.soa(config, |soa| sink(rtype, soa.rdata, plain)),
                _ => Ok(()),
            },
            RecordType::Ns => match kind {
                NameKind::Apex => config
                    .domain
                    .child(NAME_SERVER)
                    .map_or(Ok(()), |name| sink(rtype, name.as_bytes(), plain)),
                _ => Ok(()),
            },
        }
    }

    /// May give addresses of the other family too.
    #[inline]
    fn addresses(
        self,
        rtype: Type,
        rotation: u32,
        mut sink: impl FnMut(IpAddr, Origin<'a>) -> Result<(), Full>,
    ) -> Result<(), Full> {
        let family = if rtype == Type::A {
            AddressType::Ipv4
        } else {
            AddressType::Ipv6
        };
        // A walk that is cut short may miss the first holder of an address, so its own first counts as that.
        let mut lead = None;
        let mut once = |all: Endpoints<'a>, label, distinct: bool, endpoint: Endpoint<'a>| {
            let Some(address) = endpoint.address() else {
                return Ok(());
            };
            let is_new = distinct
                || lead.is_none_or(|lead| {
                    lead != address && all.is_first_at_its_address(endpoint, label)
                });
            lead.get_or_insert(address);
            if is_new {
                sink(address, Origin::new(all, Some(endpoint)))
            } else {
                Ok(())
            }
        };
        match self.kind {
            NameKind::Service(all) if all.service.is_headless() => {
                let mut endpoints = all.rotated(rotation, |slice| slice.address_type() == family);
                // Most Services have one slice for each family, and need no search for repeats.
                let mut slices = all
                    .live_slices()
                    .filter(|slice| slice.address_type() == family);
                let distinct =
                    slices.next().is_some_and(|only| only.distinct) && slices.next().is_none();
                endpoints.try_for_each(|endpoint| once(all, None, distinct, endpoint))
            }
            NameKind::Label(all, label) => {
                let holders = all
                    .holders(label)
                    .filter(|endpoint| endpoint.slice.address_type() == family);
                rotate(holders, rotation)
                    .try_for_each(|endpoint| once(all, Some(label), false, endpoint))
            }
            NameKind::Service(all) => all
                .service
                .cluster_ips()
                .iter()
                .try_for_each(|&address| sink(address, Origin::new(all, None))),
            NameKind::NameServer => self
                .config
                .name_servers
                .iter()
                .try_for_each(|&address| sink(address, Origin::default())),
            NameKind::Pod(address) => sink(address, Origin::default()),
            _ => Ok(()),
        }
    }

    fn srv_scope(self) -> Option<(Endpoints<'a>, Option<Label<'a>>, PortFilter<'a>)> {
        match self.kind {
            NameKind::Label(all, label) => Some((all, Some(label), PortFilter::All)),
            NameKind::Service(all) if !all.service.is_pending() => {
                Some((all, None, PortFilter::All))
            }
            NameKind::Port(all, filter) if !all.service.is_pending() => Some((all, None, filter)),
            _ => None,
        }
    }

    fn services(self, rotation: u32, mut sink: impl Sink<'a>) -> Result<(), Full> {
        let Some((all, label, filter)) = self.srv_scope() else {
            return Ok(());
        };
        let mut srv = |port: u16, target: Option<Label<'_>>, endpoint| {
            let Some(target) = all.name(target) else {
                return Ok(());
            };
            let fixed = [0, SRV_WEIGHT, port].map(u16::to_be_bytes);
            joined(&[fixed.as_flattened(), target.as_bytes()], |rdata| {
                sink(Type::SRV, rdata, Origin::new(all, endpoint))
            })
        };
        if label.is_none() && !all.service.is_headless() {
            return filter
                .numbers(&all.service.ports)
                .try_for_each(|port| srv(port, None, None));
        }
        srv_endpoints(
            all,
            label,
            filter,
            rotation,
            |this @ (endpoint, canonical), lead| {
                for port in filter.numbers(&endpoint.slice.ports) {
                    let has_port = |other: Endpoint<'_>| {
                        filter
                            .numbers(&other.slice.ports)
                            .any(|number| number == port)
                    };
                    if is_first_target(all, label, this, lead, has_port) {
                        srv(port, Some(canonical), Some(endpoint))?;
                    }
                }
                Ok(())
            },
        )
    }
}

/// An endpoint and its canonical label.
type Target<'a> = (Endpoint<'a>, Label<'a>);

/// Visits the endpoints behind an SRV set, each together with the one that was visited first.
fn srv_endpoints<'a>(
    all: Endpoints<'a>,
    label: Option<Label<'a>>,
    filter: PortFilter<'_>,
    rotation: u32,
    mut visit: impl FnMut(Target<'a>, Target<'a>) -> Result<(), Full>,
) -> Result<(), Full> {
    let mut lead = None;
    let visit = |endpoint| {
        let Some(canonical) = all.canonical(endpoint) else {
            return Ok(());
        };
        visit(
            (endpoint, canonical),
            *lead.get_or_insert((endpoint, canonical)),
        )
    };
    match label {
        Some(label) => rotate(all.holders(label), rotation).try_for_each(visit),
        None => all
            .rotated(rotation, |slice| {
                filter.numbers(&slice.ports).next().is_some()
            })
            .try_for_each(visit),
    }
}

/// Whether `endpoint` is the first with this target and a wanted port, among those that
/// [`srv_endpoints`] visits for `label`. `lead` comes before all, since a walk that is cut short
/// may reach no other first.
fn is_first_target<'a>(
    all: Endpoints<'a>,
    label: Option<Label<'a>>,
    (endpoint, canonical): Target<'a>,
    lead: Target<'a>,
    has_port: impl Fn(Endpoint<'a>) -> bool,
) -> bool {
    if lead.1 == canonical && has_port(lead.0) {
        return lead.0 == endpoint;
    }
    let mut duplicates = all.duplicates(label.unwrap_or(canonical));
    duplicates
        .find(|&duplicate| {
            duplicate == endpoint
                || has_port(duplicate) && all.canonical(duplicate) == Some(canonical)
        })
        .is_none_or(|first| first == endpoint)
}

fn rotate<T>(items: impl Iterator<Item = T> + Clone, rotation: u32) -> impl Iterator<Item = T> {
    let start = rotation as usize % items.clone().count().max(1);
    items
        .clone()
        .skip(start)
        .chain(items.take(start))
        .take(MAX_VISITED)
}

/// Calls `then` with `parts` end to end, on the stack.
#[inline]
fn joined<T>(parts: &[&[u8]], then: impl FnOnce(&[u8]) -> T) -> T {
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

impl Zone {
    /// Calls `then` with the SOA that goes with every denial.
    #[inline]
    pub fn soa<T>(&self, config: &ZoneConfig, then: impl FnOnce(Record<'_>) -> T) -> T {
        let domain = config.domain.as_bytes();
        let numbers = [self.serial, 7200, 1800, 86400, config.ttl].map(u32::to_be_bytes);
        joined(
            &[
                b"\x02ns\x03dns",
                domain,
                b"\x0ahostmaster",
                domain,
                numbers.as_flattened(),
            ],
            |rdata| {
                then(Record {
                    owner: domain,
                    rtype: Type::SOA,
                    ttl: config.ttl,
                    rdata,
                })
            },
        )
    }

    /// The PTR targets of a served address: one for each namespace, in sorted order, so that no
    /// tenant can displace another's.
    pub(crate) fn pointers<'a>(
        &'a self,
        config: &'a ZoneConfig,
        address: IpAddr,
    ) -> impl Iterator<Item = (Name, Origin<'a>)> {
        let mut done = "";
        std::iter::from_fn(move || {
            let later = self
                .endpoints_at(address)
                .filter(|endpoint| endpoint.slice.id.namespace() > done);
            let candidates = later.filter_map(|endpoint| {
                let all = Endpoints::serving(self, config, endpoint)?;
                let label = all.canonical(endpoint)?;
                let id = &all.service.id;
                let order = (
                    id.namespace(),
                    label.rank(),
                    !all.service.is_headless(),
                    id.name(),
                    label,
                );
                Some((
                    order,
                    all.name(Some(label))?,
                    Origin::new(all, Some(endpoint)),
                ))
            });
            let (order, name, origin) = candidates.min_by_key(|&(order, ..)| order)?;
            done = order.0;
            Some((name, origin))
        })
    }
}
