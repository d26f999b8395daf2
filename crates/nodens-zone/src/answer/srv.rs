//! SRV records, and the targets whose addresses go with them.

use nodens_wire::{Full, Name, Type};

use crate::Port;
use crate::answer::endpoints::{Endpoints, rotate};
use crate::answer::external;
use crate::answer::members::Members;
use crate::answer::node::{NAME_SERVER, NameKind, Origin, Sink, ZoneNode, joined};
use crate::answer::ports::PortFilter;
use crate::answer::seen::{MAX_RECORDS, Seen};
use crate::index::budget::Budget;
use crate::model::label::Label;
use crate::model::slice::Endpoint;

/// The same for all, and not 0, which some clients take to mean "never".
const SRV_WEIGHT: u16 = 100;

impl<'a> ZoneNode<'a> {
    /// Hands `push` the name and the node of each target of its SRV or NS records, once, for the
    /// additional section.
    pub fn targets(
        self,
        rotation: u32,
        mut push: impl FnMut(&Name, Self) -> Result<(), Full>,
    ) -> Result<(), Full> {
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
        let Some((members, label, filter)) = self.srv_scope() else {
            let (name, kind) = match self.kind {
                NameKind::Apex => (self.config.domain.child(NAME_SERVER), NameKind::NameServer),
                NameKind::External(service, _) => (
                    external::target(self.config, service),
                    NameKind::External(service, PortFilter::All),
                ),
                _ => return Ok(()),
            };
            return target(name, kind, self.steps);
        };
        let budget = Budget::of(self.steps);
        let all = self.endpoints(members, &budget);
        if label.is_none() && !all.service.is_headless() {
            return target(all.name(None), NameKind::Service(members), self.steps);
        }
        srv_endpoints(all, label, filter, rotation, |seen, srv| {
            let SrvEndpoint {
                peers, canonical, ..
            } = srv;
            if !seen.is_new((canonical, peers.members.scope))? {
                return Ok(());
            }
            // The caller will look up the target's A and AAAA records, and each lookup makes three
            // passes over the label's endpoints. Those steps come out of this query's budget.
            let before = budget.left();
            peers.holders(canonical).for_each(drop);
            let steps = 3 * (before - budget.left());
            if !budget.spend(2 * steps) {
                return Err(Full);
            }
            target(
                peers.name(Some(canonical)),
                NameKind::Label(peers.members, canonical),
                steps,
            )
        })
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

    pub(super) fn services(
        self,
        rotation: u32,
        budget: &Budget,
        mut sink: impl Sink<'a>,
    ) -> Result<(), Full> {
        let mut srv = |port: u16, target: &Name, origin| {
            let fixed = [0, SRV_WEIGHT, port].map(u16::to_be_bytes);
            joined(&[fixed.as_flattened(), target.as_bytes()], |rdata| {
                sink(Type::SRV, rdata, origin)
            })
        };
        let (service, filter, target) = match (self.kind, self.srv_scope()) {
            (NameKind::External(service, filter), _) => {
                (service, filter, external::target(self.config, service))
            }
            (_, None) => return Ok(()),
            (_, Some((members, None, filter))) if !members.service.is_headless() => {
                let name = self.endpoints(members, budget).name(None);
                (members.service, filter, name)
            }
            (_, Some((members, label, filter))) => {
                let all = self.endpoints(members, budget);
                return srv_endpoints(all, label, filter, rotation, |seen, entry| {
                    let Some(target) = entry.peers.name(Some(entry.canonical)) else {
                        return Ok(());
                    };
                    for port in filter.numbers(entry.ports, budget) {
                        if seen.is_new((entry.canonical, entry.peers.members.scope, port))? {
                            srv(port, &target, Origin::new(all, Some(entry.endpoint)))?;
                        }
                    }
                    Ok(())
                });
            }
        };
        let Some(target) = target else {
            return Ok(());
        };
        Seen::with(service.ports.len(), |seen| {
            for port in filter.numbers(&service.ports, budget) {
                if seen.is_new(port)? {
                    srv(port, &target, Origin::of(service))?;
                }
            }
            Ok(())
        })
    }
}

/// An endpoint behind an SRV set.
struct SrvEndpoint<'a, 'b> {
    endpoint: Endpoint<'a>,
    /// The endpoints among which its label must be unique.
    peers: Endpoints<'a, 'b>,
    canonical: Label<'a>,
    ports: &'a [Port],
}

fn srv_endpoints<'a: 'b, 'b>(
    all: Endpoints<'a, 'b>,
    label: Option<Label<'a>>,
    filter: PortFilter<'_>,
    rotation: u32,
    mut visit: impl FnMut(&mut Seen<'_>, SrvEndpoint<'a, 'b>) -> Result<(), Full>,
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
                    && let Some(peers) = all.around(endpoint)
                    && let Some(canonical) = peers.canonical(endpoint)
                    && last.replace(canonical) != Some(canonical)
                {
                    let entry = SrvEndpoint {
                        endpoint,
                        peers,
                        canonical,
                        ports,
                    };
                    visit(seen, entry)?;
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
