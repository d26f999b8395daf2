//! Putting the records of each kind of answer into the reply.

use nodens_forward::Served;
use nodens_wire::{AnswerKind, Full, Name, Record, Reply, Section, Type};
use nodens_zone::{OverBudget, ZoneNode};

use super::{Link, Resolver};
use crate::resolve::hosts::Host;

/// A record that does not fit has set TC where that helps, and leaves nothing else to do.
fn fitted(_: Result<(), Full>) {}

impl Resolver<'_, '_> {
    pub(super) fn write_host(&mut self, owner: &Name, host: Host<'_>) {
        let owner = owner.as_bytes();
        let ttl = self.inputs.config.rules.ttl;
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
            self.write_denial();
        }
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
        self.found = node.try_records(owner, qtype, rotation, |record| {
            reply.push(Section::Answer, record)
        })?;
        reply.set_authoritative();
        if !self.found {
            self.write_denial();
        } else if qtype == Type::SRV {
            fitted(node.targets(rotation, |name, target| {
                reply.optional(|reply| {
                    let mut room = Ok(());
                    for family in [Type::A, Type::AAAA] {
                        target.records(name, family, rotation, |record| {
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

    #[inline]
    pub(super) fn write_denial(&mut self) {
        self.reply.set_authoritative();
        fitted(self.inputs.zone.soa(&self.inputs.config.rules, |soa| {
            self.reply.push(Section::Authority, soa)
        }));
    }

    pub(super) fn write_cname(&mut self, owner: &Name, target: &Name) {
        let record = Record {
            owner: owner.as_bytes(),
            rtype: Type::CNAME,
            ttl: self.inputs.config.rules.ttl,
            rdata: target.as_bytes(),
        };
        self.reply.set_authoritative();
        fitted(self.reply.push(Section::Answer, record));
    }

    #[inline]
    pub(super) fn write_forwarded(&mut self, link: Link<'_>, served: &Served) {
        let answer = served.answer();
        self.found = answer.completeness == AnswerKind::Positive;
        // No signature covers a rewrite or a CNAME of ours.
        if answer.authentic && link.is_as_asked {
            self.reply.set_authentic();
        }
        let domain = &self.inputs.config.rules.domain;
        if !answer.rcode.is_failure() && link.name.below(domain).is_some() {
            self.reply.set_authoritative();
        }
        let all = |reply: &mut Reply<'_>| {
            served
                .records(link.shown)
                .try_for_each(|(section, record)| reply.push(section, record))
        };
        if self.reply.optional(all).is_err() {
            // The name servers beside an answer are no part of it. SOAs and DNSSEC's proofs are.
            let mut needed = served.records(link.shown).filter(|&(section, record)| {
                section == Section::Answer
                    || section == Section::Authority && record.rtype != Type::NS
            });
            fitted(needed.try_for_each(|(section, record)| self.reply.push(section, record)));
        }
    }
}
