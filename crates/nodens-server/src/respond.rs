//! From a query to a reply, or to the one upstream answer that is missing for it.
//!
//! After an errand the whole decision is made again, with the fetched answer at hand. So there is
//! one way to a reply, and it always sees the latest zone.

use std::time::Instant;

use nodens_forward::{Forwarder, Freshness, Served, Via};
use nodens_wire::{
    Completeness, Full, Name, Query, Question, Rcode, Record, Reply, Section, Transport, Type,
};
use nodens_zone::{Lookup, Node, Zone};

use crate::Policy;

/// The most aliases followed for one query.
const MAX_CHAIN: usize = 8;

/// What a reply is made from.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub zone: &'a Zone,
    pub policy: &'a Policy,
    pub forwarder: &'a Forwarder,
    pub now: Instant,
    /// What earlier errands for this query brought.
    pub fetched: &'a [(Errand, Served)],
}

/// A question for the forwarder.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Errand {
    pub question: Question,
    pub via: Via,
}

pub(crate) enum Action {
    /// The reply is in the buffer. The errand refreshes the cache, and nobody waits for it.
    Reply(Verdict, Option<Box<Errand>>),
    Fetch(Box<Errand>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub rcode: Rcode,
    pub source: Source,
}

/// Where the end of a reply came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// The query was turned down.
    Rejected,
    Zone,
    CachedSuccess,
    CachedDenial,
    Stale,
    Upstream,
}

#[inline]
pub(crate) fn respond(
    context: Context<'_>,
    query: &Query<'_>,
    transport: Transport,
    out: &mut Vec<u8>,
) -> Action {
    if let Some(rejection) = query.rejection() {
        return Action::Reply(reject(query, rejection.rcode(), transport, out), None);
    }
    let reply = Reply::new(query, transport, out);
    let mut resolver = Resolver { context, question: &query.question, reply, prefetch: None };
    match resolver.resolve() {
        Ok(verdict) => {
            resolver.reply.finish(verdict.rcode);
            Action::Reply(verdict, resolver.prefetch)
        }
        Err(errand) => Action::Fetch(errand),
    }
}

/// Writes a reply that has only a response code.
pub(crate) fn reject(query: &Query<'_>, rcode: Rcode, transport: Transport, out: &mut Vec<u8>) -> Verdict {
    Reply::new(query, transport, out).finish(rcode);
    Verdict { rcode, source: Source::Rejected }
}

/// A record that does not fit has set TC where that helps, and leaves nothing else to do.
fn fitted(_: Result<(), Full>) {}

struct Resolver<'a> {
    context: Context<'a>,
    question: &'a Question,
    reply: Reply<'a>,
    prefetch: Option<Box<Errand>>,
}

impl Resolver<'_> {
    #[inline]
    fn resolve(&mut self) -> Result<Verdict, Box<Errand>> {
        let Context { zone, policy, .. } = self.context;
        let from_zone = |rcode| Ok(Verdict { rcode, source: Source::Zone });
        let mut name = &self.question.name;
        for _ in 0..=MAX_CHAIN {
            match zone.lookup(&policy.rules, name) {
                Lookup::NotOurs => return self.relay(name, Via::Routes),
                Lookup::Unknown => return self.relay(name, Via::ClusterDns),
                Lookup::Found(node) => {
                    self.answer(name, node);
                    return from_zone(Rcode::NOERROR);
                }
                Lookup::NoSuchName => {
                    self.deny();
                    return from_zone(Rcode::NXDOMAIN);
                }
                Lookup::Alias(target) => {
                    self.alias(name, target);
                    if self.question.qtype == Type::CNAME {
                        return from_zone(Rcode::NOERROR);
                    }
                    name = target;
                }
            }
        }
        self.reply.clear();
        from_zone(Rcode::SERVFAIL)
    }

    #[inline]
    fn answer(&mut self, owner: &Name, node: Node<'_>) {
        let (reply, qtype, rotation) = (&mut self.reply, self.question.qtype, fastrand::u32(..));
        reply.set_authoritative();
        if !node.records(owner, qtype, rotation, |record| reply.push(Section::Answer, record)) {
            return self.deny();
        }
        if qtype == Type::SRV {
            fitted(node.targets(rotation, |name, target| {
                reply.optional(|reply| {
                    let mut room = Ok(());
                    for family in [Type::A, Type::AAAA] {
                        target.records(name, family, rotation, |record| {
                            reply.push(Section::Additional, record).inspect_err(|Full| room = Err(Full))
                        });
                    }
                    room
                })
            }));
        }
    }

    #[inline]
    fn deny(&mut self) {
        self.reply.set_authoritative();
        fitted(
            self.context.zone.soa(&self.context.policy.rules, |soa| self.reply.push(Section::Authority, soa)),
        );
    }

    fn alias(&mut self, owner: &Name, target: &Name) {
        let ttl = self.context.policy.rules.ttl;
        let record = Record { owner: owner.as_bytes(), rtype: Type::CNAME, ttl, rdata: target.as_bytes() };
        self.reply.set_authoritative();
        fitted(self.reply.push(Section::Answer, record));
    }

    /// Gives the forwarder's answer for `name`.
    #[inline]
    fn relay(&mut self, name: &Name, via: Via) -> Result<Verdict, Box<Errand>> {
        let (served, source) = self.fetch(name, via)?;
        let answer = served.answer();
        // No signature covers an alias of ours.
        if answer.authentic && *name == self.question.name {
            self.reply.set_authentic();
        }
        if via == Via::ClusterDns
            && !answer.rcode.is_failure()
            && name.below(&self.context.policy.rules.domain).is_some()
        {
            self.reply.set_authoritative();
        }
        let mut records = served.records(name);
        // The name servers beside an answer are no part of it. SOAs and DNSSEC's proofs are.
        let needed = |&(section, record): &(Section, Record<'_>)| {
            section == Section::Answer || section == Section::Authority && record.rtype != Type::NS
        };
        if records.clone().all(|record| needed(&record)) {
            fitted(records.try_for_each(|(section, record)| self.reply.push(section, record)));
        } else if self
            .reply
            .optional(|reply| records.clone().try_for_each(|(section, record)| reply.push(section, record)))
            .is_err()
        {
            fitted(records.filter(needed).try_for_each(|(section, record)| self.reply.push(section, record)));
        }
        Ok(Verdict { rcode: answer.rcode, source })
    }

    #[inline]
    fn fetch(&mut self, name: &Name, via: Via) -> Result<(Served, Source), Box<Errand>> {
        let Context { forwarder, now, fetched, .. } = self.context;
        let errand = Errand { question: Question { name: name.clone(), ..*self.question }, via };
        let (served, source) = if let Some((_, served)) = fetched.iter().find(|(done, _)| *done == errand) {
            (served.clone(), Source::Upstream)
        } else {
            let Some(served) = forwarder.cached(&errand.question, via, now) else {
                return Err(Box::new(errand));
            };
            if served.is_due_for_prefetch() {
                self.prefetch = Some(Box::new(errand));
            }
            let positive = served.answer().completeness == Completeness::Positive;
            (served, if positive { Source::CachedSuccess } else { Source::CachedDenial })
        };
        let source = if served.freshness() == Freshness::Stale { Source::Stale } else { source };
        Ok((served, source))
    }
}
