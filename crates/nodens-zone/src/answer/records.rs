//! The records at a name, encoded when asked for.

use std::io::Write as _;
use std::net::IpAddr;

use nodens_wire::{Full, Name, Record, Type};

use crate::answer::endpoints::{Endpoints, Members};
use crate::answer::record_type::RecordType;
use crate::answer::seen::{MAX_RECORDS, Seen};
use crate::index::budget::{Budget, OverBudget};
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
    /// What the lookup has left of the budget.
    pub(crate) steps: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum NameKind<'a> {
    /// It has only names beneath it.
    Empty,
    Apex,
    NameServer,
    Version,
    Pod(IpAddr),
    Service(Members<'a>),
    Label(Members<'a>, Label<'a>),
    Port(Members<'a>, PortFilter<'a>),
    ReverseOfService(Members<'a>),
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

    /// The numbers of the ports that pass. TCP and UDP often share one.
    pub(crate) fn numbers(self, ports: &[Port], budget: &Budget) -> impl Iterator<Item = u16> {
        budget
            .meter(ports.iter())
            .filter(move |port| self.passes(port))
            .map(|port| port.number)
    }

    /// From the first port that passes to the last, which spares each endpoint a search of the rest.
    fn narrow<'p>(self, ports: &'p [Port], budget: &Budget) -> &'p [Port] {
        let passes = |port| self.passes(port);
        let first = budget.meter(ports.iter()).position(passes);
        let after = budget.meter(ports.iter().rev()).position(passes);
        first
            .zip(after)
            .map_or(&[], |(first, after)| &ports[first..ports.len() - after])
    }
}

/// The objects behind a record.
#[derive(Clone, Copy, Default)]
pub(crate) struct Origin<'a> {
    pub service: Option<&'a Service>,
    pub endpoint: Option<Endpoint<'a>>,
}

impl<'a> Origin<'a> {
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

    /// Hands `push` each record of `qtype`, owned by `owner`, and returns whether there was any.
    /// `rotation` picks the first of a set; a fresh random number each time spreads the clients.
    ///
    /// A set ends where the budget does. If that is before its first record, nothing is known.
    #[inline]
    pub fn try_records(
        self,
        owner: &Name,
        qtype: Type,
        rotation: u32,
        mut push: impl FnMut(Record<'_>) -> Result<(), Full>,
    ) -> Result<bool, OverBudget> {
        let budget = Budget::of(self.steps);
        let owner = owner.as_bytes();
        let ttl = self.config.ttl;
        self.each(qtype, rotation, &budget, |rtype, rdata, _| {
            push(Record {
                owner,
                rtype,
                ttl,
                rdata,
            })
        })
    }

    /// Like [`Self::try_records`], for a caller that makes no denial of `false`.
    #[inline]
    pub fn records(
        self,
        owner: &Name,
        qtype: Type,
        rotation: u32,
        push: impl FnMut(Record<'_>) -> Result<(), Full>,
    ) -> bool {
        self.try_records(owner, qtype, rotation, push) == Ok(true)
    }

    /// Hands `push` the name and the node of each SRV target, once, for the additional section.
    pub fn targets(
        self,
        rotation: u32,
        mut push: impl FnMut(&Name, Self) -> Result<(), Full>,
    ) -> Result<(), Full> {
        let Some((members, label, filter)) = self.srv_scope() else {
            return Ok(());
        };
        let budget = Budget::of(self.steps);
        let all = self.endpoints(members, &budget);
        let mut target = |name: Option<Name>, kind, steps| {
            name.map_or(Ok(()), |name| {
                push(
                    &name,
                    Self {
                        kind,
                        steps,
                        ..self
                    },
                )
            })
        };
        if label.is_none() && !all.service.is_headless() {
            return target(all.name(None), NameKind::Service(members), self.steps);
        }
        srv_endpoints(all, label, filter, rotation, |seen, _, canonical, _| {
            if !seen.is_new(canonical)? {
                return Ok(());
            }
            // The target's walks, for A and for AAAA, are paid for here: each takes three passes.
            let before = budget.left();
            all.holders(canonical).for_each(drop);
            let steps = 3 * (before - budget.left());
            if !budget.spend(2 * steps) {
                return Err(Full);
            }
            target(
                all.name(Some(canonical)),
                NameKind::Label(members, canonical),
                steps,
            )
        })
    }

    #[inline]
    pub(crate) fn endpoints<'b>(self, members: Members<'a>, budget: &'b Budget) -> Endpoints<'a, 'b>
    where
        'a: 'b,
    {
        Endpoints::new(self.zone, self.config, members, budget)
    }

    #[inline]
    pub(crate) fn each(
        self,
        qtype: Type,
        rotation: u32,
        budget: &Budget,
        mut sink: impl Sink<'a>,
    ) -> Result<bool, OverBudget> {
        for rtype in RecordType::ALL {
            if qtype != rtype.on_wire() && qtype != Type::ANY {
                continue;
            }
            let mut found = false;
            // A full reply only ends the walk.
            let _ = self.walk(rtype, rotation, budget, |rtype, rdata: &[u8], origin| {
                found = true;
                sink(rtype, rdata, origin)
            });
            // For ANY, one set stands for all (RFC 8482, 4.1).
            if found {
                return Ok(true);
            }
        }
        if budget.is_spent() {
            Err(OverBudget)
        } else {
            Ok(false)
        }
    }

    #[inline]
    fn walk(
        self,
        wanted: RecordType,
        rotation: u32,
        budget: &Budget,
        mut sink: impl Sink<'a>,
    ) -> Result<(), Full> {
        let Self {
            zone, config, kind, ..
        } = self;
        let rtype = wanted.on_wire();
        let plain = Origin::default();
        match wanted {
            RecordType::A | RecordType::Aaaa => {
                self.addresses(rtype, rotation, budget, |address, origin| {
                    match (address, rtype) {
                        (IpAddr::V4(address), Type::A) => sink(rtype, &address.octets(), origin),
                        (IpAddr::V6(address), Type::AAAA) => sink(rtype, &address.octets(), origin),
                        _ => Ok(()),
                    }
                })
            }
            RecordType::Srv => self.services(rotation, budget, sink),
            RecordType::Ptr => match kind {
                NameKind::ReverseOfService(members) => {
                    let all = self.endpoints(members, budget);
                    all.name(None).map_or(Ok(()), |name| {
                        sink(rtype, name.as_bytes(), Origin::new(all, None))
                    })
                }
                NameKind::ReverseOfEndpoints(address) => {
                    zone.pointers(config, address, budget, |name, origin| {
                        sink(rtype, name.as_bytes(), origin)
                    })
                }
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
        budget: &Budget,
        mut sink: impl FnMut(IpAddr, Origin<'a>) -> Result<(), Full>,
    ) -> Result<(), Full> {
        let family = if rtype == Type::A {
            AddressType::Ipv4
        } else {
            AddressType::Ipv6
        };
        let mut distinct = |all, count, endpoints: &mut dyn Iterator<Item = Endpoint<'a>>| {
            Seen::with(count, |seen| {
                for endpoint in endpoints {
                    if let Some(address) = endpoint.address()
                        && seen.is_new(address)?
                    {
                        sink(address, Origin::new(all, Some(endpoint)))?;
                    }
                }
                Ok(())
            })
        };
        match self.kind {
            NameKind::Service(members) if members.service.is_headless() => {
                let all = self.endpoints(members, budget);
                let (count, mut endpoints) =
                    all.rotated(rotation, |slice| slice.address_type() == family);
                distinct(all, count, &mut endpoints)
            }
            NameKind::Label(members, label) => {
                let all = self.endpoints(members, budget);
                let holders = all
                    .holders(label)
                    .filter(|endpoint| endpoint.slice.address_type() == family);
                let (count, mut holders) = rotate(holders, rotation);
                distinct(all, count, &mut holders)
            }
            NameKind::Service(members) => {
                let origin = Origin::new(self.endpoints(members, budget), None);
                let mut addresses = members.service.cluster_ips().iter();
                addresses.try_for_each(|&address| sink(address, origin))
            }
            NameKind::NameServer => self
                .config
                .name_servers
                .iter()
                .try_for_each(|&address| sink(address, Origin::default())),
            NameKind::Pod(address) => sink(address, Origin::default()),
            _ => Ok(()),
        }
    }

    fn srv_scope(self) -> Option<(Members<'a>, Option<Label<'a>>, PortFilter<'a>)> {
        match self.kind {
            NameKind::Label(all, label) => Some((all, Some(label), PortFilter::All)),
            NameKind::Service(all) if !all.service.is_pending() => {
                Some((all, None, PortFilter::All))
            }
            NameKind::Port(all, filter) if !all.service.is_pending() => Some((all, None, filter)),
            _ => None,
        }
    }

    fn services(self, rotation: u32, budget: &Budget, mut sink: impl Sink<'a>) -> Result<(), Full> {
        let Some((members, label, filter)) = self.srv_scope() else {
            return Ok(());
        };
        let all = self.endpoints(members, budget);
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
            return Seen::with(all.service.ports.len(), |seen| {
                for port in filter.numbers(&all.service.ports, budget) {
                    if seen.is_new(port)? {
                        srv(port, None, None)?;
                    }
                }
                Ok(())
            });
        }
        srv_endpoints(
            all,
            label,
            filter,
            rotation,
            |seen, endpoint, canonical, ports| {
                for port in filter.numbers(ports, budget) {
                    if seen.is_new((canonical, port))? {
                        srv(port, Some(canonical), Some(endpoint))?;
                    }
                }
                Ok(())
            },
        )
    }
}

/// Visits the endpoints behind an SRV set, each with its canonical label and its slice's ports.
fn srv_endpoints<'a>(
    all: Endpoints<'a, '_>,
    label: Option<Label<'a>>,
    filter: PortFilter<'_>,
    rotation: u32,
    mut visit: impl FnMut(&mut Seen<'_>, Endpoint<'a>, Label<'a>, &'a [Port]) -> Result<(), Full>,
) -> Result<(), Full> {
    let mut walk = |count: usize, endpoints: &mut dyn Iterator<Item = Endpoint<'a>>| {
        let most_ports = all.slices().map(|slice| slice.ports.len()).max();
        let most_records = most_ports.map_or(MAX_RECORDS, |ports| count.saturating_mul(ports));
        Seen::with(most_records, |seen| {
            let mut slice = None;
            let mut ports = &[][..];
            let mut last = None;
            for endpoint in endpoints {
                if !slice.is_some_and(|slice| std::ptr::eq(slice, endpoint.slice)) {
                    slice = Some(endpoint.slice);
                    ports = filter.narrow(&endpoint.slice.ports, all.budget);
                    last = None;
                }
                // Pods that share a hostname give the same records.
                if !ports.is_empty()
                    && let Some(canonical) = all.canonical(endpoint)
                    && last.replace(canonical) != Some(canonical)
                {
                    visit(seen, endpoint, canonical, ports)?;
                }
            }
            Ok(())
        })
    };
    if let Some(label) = label {
        let (count, mut holders) = rotate(all.holders(label), rotation);
        return walk(count, &mut holders);
    }
    let (count, mut endpoints) = all.rotated(rotation, |slice| {
        filter.numbers(&slice.ports, all.budget).next().is_some()
    });
    walk(count, &mut endpoints)
}

/// How many `items` there are, and all of them, from a place that `rotation` chooses.
fn rotate<T>(
    items: impl Iterator<Item = T> + Clone,
    rotation: u32,
) -> (usize, impl Iterator<Item = T>) {
    let count = items.clone().count();
    let start = rotation as usize % count.max(1);
    (count, items.clone().skip(start).chain(items.take(start)))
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
}
