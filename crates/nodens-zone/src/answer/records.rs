//! The records at a name, encoded when asked for.

use std::net::IpAddr;

use nodens_wire::{Full, Name, Record, Type};

use crate::answer::endpoints::rotate;
use crate::answer::node::{NAME_SERVER, NameKind, Origin, Sink, ZoneNode, joined};
use crate::answer::ports::PortFilter;
use crate::answer::record_type::RecordType;
use crate::answer::seen::Seen;
use crate::index::budget::{Budget, OverBudget};
use crate::model::service::External;
use crate::model::slice::Endpoint;
use crate::{AddressType, Zone, ZoneConfig};

impl<'a> ZoneNode<'a> {
    /// Hands `push` each record of `qtype`, owned by `owner`, and returns whether there was any.
    /// `rotation` picks the first of a set; a fresh random number each time spreads the clients.
    ///
    /// If the query's budget of steps runs out, the records found so far are the answer. If none has
    /// been found by then, the result is an error, since the name may still have some.
    #[inline]
    pub fn records(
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
                NameKind::ReverseOfEndpoints(address) => zone.pointers(
                    config,
                    address,
                    budget,
                    |_| true,
                    |name, origin| sink(rtype, name.as_bytes(), origin),
                ),
                _ => Ok(()),
            },
            RecordType::Txt => match kind {
                NameKind::Version(text) => sink(rtype, text, plain),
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
            NameKind::External(service, PortFilter::All) => {
                let Some(External::Addresses(addresses)) = service.external.as_deref() else {
                    return Ok(());
                };
                let (_, mut addresses) = rotate(addresses.iter(), rotation);
                addresses.try_for_each(|&address| sink(address, Origin::of(service)))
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
}

impl Zone {
    /// Calls `then` with the SOA that goes with every negative answer.
    #[inline]
    pub fn soa<T>(&self, config: &ZoneConfig, then: impl FnOnce(Record<'_>) -> T) -> T {
        let domain = config.domain.as_bytes();
        let serial = if config.hides_serial { 1 } else { self.serial };
        let numbers = [serial, 7200, 1800, 86400, config.ttl].map(u32::to_be_bytes);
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
