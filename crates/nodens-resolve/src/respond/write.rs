//! Putting the records of each kind of answer into the reply.

use nodens_cache::Served;
use nodens_wire::{AnswerKind, Full, Name, Rcode, Record, Reply, Section, Type};
use nodens_zone::{OverBudget, ZoneNode};

use super::{Link, Resolver, has_answers};
use crate::hosts::Host;
use crate::special::Special;

/// Ignores the error for a record that did not fit. `Reply` has already set TC if that is needed.
fn fitted(_: Result<(), Full>) {}

/// The owner of the SOA in a negative answer for `name`: `zone` if that is above it, and else its parent.
/// Resolvers drop any other SOA, and then do not cache the negative answer.
#[inline]
fn zone_above<'a>(name: &'a Name, zone: &'a [u8]) -> &'a [u8] {
    let suffix = name.suffixes().find(|suffix| suffix.len() <= zone.len());
    // The plain comparison is much the cheaper, and settles nearly every negative answer.
    if suffix.is_some_and(|suffix| suffix == zone || suffix.eq_ignore_ascii_case(zone)) {
        zone
    } else {
        parent(name)
    }
}

fn parent(name: &Name) -> &[u8] {
    name.suffixes().nth(1).unwrap_or(name.as_bytes())
}

impl Resolver<'_, '_> {
    pub(super) fn write_host(&mut self, name: &Name, host: Host<'_>, zone: Option<&[u8]>) {
        let owner = name.as_bytes();
        let ttl = self.inputs.config.zone.ttl;
        self.reply.set_authoritative();
        self.found = host.records(self.question.qtype, |rtype, rdata| {
            let record = Record {
                owner,
                rtype,
                ttl,
                rdata,
            };
            fitted(self.reply.push(Section::Answer, record));
        });
        if !self.found {
            self.write_negative(name, zone);
        }
    }

    pub(super) fn write_special(&mut self, name: &Name, special: &Special) {
        let Some(host) = special.host else {
            // `invalid` itself does not exist, so it cannot own the SOA.
            let is_zone = name.as_bytes() == special.zone;
            let zone = if is_zone { parent(name) } else { special.zone };
            return self.write_negative(name, Some(zone));
        };
        let rtype = self.question.qtype;
        if !(special.is_apex && matches!(rtype, Type::SOA | Type::NS)) {
            return self.write_host(name, host, Some(special.zone));
        }
        self.found = true;
        self.reply.set_authoritative();
        fitted(self.inputs.zone.soa(&self.inputs.config.zone, |soa| {
            let record = Record {
                owner: name.as_bytes(),
                rtype,
                rdata: if rtype == Type::SOA {
                    soa.rdata
                } else {
                    special.zone
                },
                ..soa
            };
            self.reply.push(Section::Answer, record)
        }));
    }

    #[inline]
    pub(super) fn write_node(
        &mut self,
        owner: &Name,
        node: ZoneNode<'_>,
    ) -> Result<(), OverBudget> {
        let reply = &mut *self.reply;
        let qtype = self.question.qtype;
        let rotation = self.inputs.rotation;
        self.found = node.records(owner, qtype, rotation, |record| {
            reply.push(Section::Answer, record)
        })?;
        reply.set_authoritative();
        if !self.found {
            self.write_negative(owner, None);
        } else if matches!(qtype, Type::SRV | Type::NS) {
            fitted(node.targets(rotation, |name, target| {
                reply.optional(|reply| {
                    let mut room = Ok(());
                    for family in [Type::A, Type::AAAA] {
                        // Additional records are optional, so a spent budget is no failure.
                        let _ = target.records(name, family, rotation, |record| {
                            reply
                                .push(Section::Additional, record)
                                .inspect_err(|Full| room = Err(Full))
                        });
                    }
                    room
                })
            }));
        }
        Ok(())
    }

    pub(super) fn write_route_negative(&mut self, name: &Name, zone: &[u8], rcode: Rcode) {
        // A name that does not exist cannot own the SOA.
        let is_zone = rcode == Rcode::NXDOMAIN && name.as_bytes() == zone;
        self.write_negative(name, Some(if is_zone { parent(name) } else { zone }));
    }

    /// `zone` is the one that the name is in, unless that is one of the cluster's or none.
    #[inline]
    pub(super) fn write_negative(&mut self, name: &Name, zone: Option<&[u8]>) {
        self.reply.set_authoritative();
        let zone_config = &self.inputs.config.zone;
        let has_more_domains =
            zone_config.external_domain.is_some() || zone_config.clusterset_domain.is_some();
        let zone = zone.or_else(|| {
            has_more_domains
                .then(|| zone_config.domain_of(name))?
                .map(Name::as_bytes)
        });
        fitted(self.inputs.zone.soa(zone_config, |soa| {
            let owner = zone_above(name, zone.unwrap_or(soa.owner));
            self.reply.push(Section::Authority, Record { owner, ..soa })
        }));
    }

    pub(super) fn write_cname(&mut self, owner: &Name, target: &Name) {
        let record = Record {
            owner: owner.as_bytes(),
            rtype: Type::CNAME,
            ttl: self.inputs.config.zone.ttl,
            rdata: target.as_bytes(),
        };
        self.reply.set_authoritative();
        fitted(self.reply.push(Section::Answer, record));
    }

    #[inline]
    pub(super) fn write_forwarded(&mut self, link: Link<'_>, served: &Served) {
        let answer = served.answer();
        self.found = answer.kind == AnswerKind::Positive;
        // No signature covers a rewrite or a CNAME of ours.
        if answer.authentic && link.is_as_asked {
            self.reply.set_authentic();
        }
        let domain = &self.inputs.config.zone.domain;
        if !answer.rcode.is_failure() && link.name.below(domain).is_some() {
            self.reply.set_authoritative();
        }
        let is_negative_for_rewrite =
            !link.is_as_asked && link.shown != link.name && !has_answers(served);
        let soa = self.without_serial(served);
        let records = served.records(link.shown).map(|(section, mut record)| {
            if let Some(soa) = soa.as_ref().filter(|_| record.rtype == Type::SOA) {
                record.rdata = soa;
            }
            if is_negative_for_rewrite && record.rtype == Type::SOA {
                record.owner = zone_above(link.shown, record.owner);
            }
            (section, record)
        });
        if self
            .reply
            .optional(|reply| push_all(reply, records.clone()))
            .is_ok()
        {
            return;
        }
        // The name servers beside an answer are no part of it. SOAs and DNSSEC's proofs are.
        let needed = records.filter(|&(section, record)| {
            section == Section::Answer || section == Section::Authority && record.rtype != Type::NS
        });
        if !(self.is_retry && self.found && served.rotates()) {
            return fitted(push_all(self.reply, needed));
        }
        if self
            .reply
            .optional(|reply| push_all(reply, needed.clone()))
            .is_err()
        {
            self.write_part(needed.collect());
        }
    }

    /// Writes the client's own part of an upstream's answer, in whatever order the upstream gave it.
    #[cold]
    fn write_part(&mut self, mut records: Vec<(Section, Record<'_>)>) {
        self.is_for_one_client = true;
        let sets = records.chunk_by_mut(|(a_section, a), (b_section, b)| {
            (a_section, a.rtype, a.owner) == (b_section, b.rtype, b.owner)
        });
        for set in sets {
            set.sort_unstable_by_key(|(_, record)| record.rdata);
            set.rotate_left(self.inputs.rotation as usize % set.len());
        }
        fitted(push_all(self.reply, records));
    }
}

#[inline]
fn push_all<'a>(
    reply: &mut Reply<'_>,
    records: impl IntoIterator<Item = (Section, Record<'a>)>,
) -> Result<(), Full> {
    let mut records = records.into_iter();
    records.try_for_each(|(section, record)| reply.push(section, record))
}
