//! From a query to a reply, or to the one upstream answer that is missing for it.
//!
//! After an upstream query the whole decision is made again, with the fetched answer at hand. So there is
//! one way to a reply, and it always sees the latest zone.

mod search_path;

use std::cell::RefCell;
use std::time::Instant;

use nodens_forward::{Forwarder, Freshness, Served, Via};
use nodens_wire::{
    AnswerKind, Full, Name, Query, Question, Rcode, Record, Reply, Section, Transport, Type,
};
use nodens_zone::{Lookup, Pod, Zone, ZoneNode};

use crate::ServerConfig;
use crate::resolve::hosts::Host;
use crate::trace::{Hop, Recorder};

/// The most CNAMEs followed for one query.
const MAX_CHAIN: usize = 8;

/// What a reply is made from.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub zone: &'a Zone,
    pub config: &'a ServerConfig,
    pub forwarder: &'a Forwarder,
    pub now: Instant,
    /// What earlier upstream queries for this query brought.
    pub fetched: &'a [(UpstreamQuery, Served)],
    /// The client, if the search shortcut is on and it is known.
    pub pod: Option<&'a Pod>,
    pub recorder: Option<&'a RefCell<Recorder>>,
}

/// A question for the forwarder.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct UpstreamQuery {
    pub question: Question,
    pub via: Via,
}

pub(crate) enum Action {
    /// The reply is in the buffer. The upstream query refreshes the cache, and nobody waits for it.
    Reply(Verdict, Option<Box<UpstreamQuery>>),
    Fetch(Box<UpstreamQuery>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub rcode: Rcode,
    pub source: Source,
    /// For how long the same query will get the same reply, whatever becomes of the zone.
    pub steady_ms: u16,
}

impl Verdict {
    pub(crate) fn new(rcode: Rcode, source: Source) -> Self {
        Self {
            rcode,
            source,
            steady_ms: 0,
        }
    }
}

/// Where the end of a reply came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The query was turned down.
    Rejected,
    Hosts,
    Zone,
    CachedSuccess,
    CachedDenial,
    Stale,
    Upstream,
    /// A later name on the client's search path.
    Shortcut,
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
    let mut reply = Reply::new(query, transport, out);
    let mut resolver = Resolver {
        context,
        question: &query.question,
        reply: &mut reply,
        prefetch: None,
        found: false,
    };
    let outcome = loop {
        let outcome = resolver.resolve();
        if outcome.is_err() || !resolver.reply.retry_compressed() {
            break outcome;
        }
    };
    match outcome {
        Ok(verdict) => {
            resolver.reply.finish(verdict.rcode);
            Action::Reply(verdict, resolver.prefetch)
        }
        Err(upstream_query) => Action::Fetch(upstream_query),
    }
}

/// Writes a reply that has only a response code.
pub(crate) fn reject(
    query: &Query<'_>,
    rcode: Rcode,
    transport: Transport,
    out: &mut Vec<u8>,
) -> Verdict {
    Reply::new(query, transport, out).finish(rcode);
    Verdict::new(rcode, Source::Rejected)
}

/// A record that does not fit has set TC where that helps, and leaves nothing else to do.
fn fitted(_: Result<(), Full>) {}

struct Resolver<'a, 'q> {
    context: Context<'a>,
    question: &'a Question,
    reply: &'a mut Reply<'q>,
    prefetch: Option<Box<UpstreamQuery>>,
    /// Whether the last name followed had records of the type asked.
    found: bool,
}

impl Resolver<'_, '_> {
    #[inline]
    fn resolve(&mut self) -> Result<Verdict, Box<UpstreamQuery>> {
        if let Some(recorder) = self.context.recorder {
            recorder.take();
        }
        let name = &self.question.name;
        let verdict = self.follow(name, 0)?;
        let Context {
            pod: Some(pod),
            zone,
            config,
            ..
        } = self.context
        else {
            return Ok(verdict);
        };
        if verdict.rcode != Rcode::NXDOMAIN
            || !matches!(zone.lookup(&config.rules, name), Lookup::NoSuchName)
        {
            return Ok(verdict);
        }
        if let Some(verdict) = self.shortcut(pod)? {
            return Ok(verdict);
        }
        self.reply.clear();
        self.follow(name, 0)
    }

    /// Answers under the name `shown`, which the client asked for or a CNAME has led to. The order
    /// is rewrites, hosts, the zone, the cache and the routes.
    fn follow(&mut self, shown: &Name, cnames: usize) -> Result<Verdict, Box<UpstreamQuery>> {
        let Context { zone, config, .. } = self.context;
        let local = |rcode| Ok(Verdict::new(rcode, Source::Zone));
        self.found = false;
        if cnames > MAX_CHAIN {
            self.reply.clear();
            return local(Rcode::SERVFAIL);
        }
        let rewritten = config.aliases.apply(shown);
        let name = rewritten.as_ref().unwrap_or(shown);
        if let Some(recorder) = self.context.recorder {
            recorder.borrow_mut().hops.push(Hop {
                shown: shown.clone(),
                name: name.clone(),
            });
        }
        if let Some(host) = config.hosts.get(name) {
            self.host(shown, host);
            return Ok(Verdict::new(Rcode::NOERROR, Source::Hosts));
        }
        let lookup = zone.lookup(&config.rules, name);
        if (config.cut_off || config.fallthrough)
            && let Some(verdict) = self.ask_cluster_dns(shown, name, &lookup)?
        {
            return Ok(verdict);
        }
        match lookup {
            Lookup::Unknown => {
                let mut fetched = self.fetch(name, Via::ClusterDns)?;
                // An address that is not the cluster's may be known to a route.
                if fetched.0.answer().rcode == Rcode::NXDOMAIN && name.reversed_address().is_some()
                {
                    fetched = self.fetch(name, Via::Routes)?;
                }
                Ok(self.relay(shown, name, &fetched))
            }
            Lookup::NotOurs => {
                let fetched = self.fetch(name, Via::Routes)?;
                let is_steady = matches!(fetched.1, Source::CachedSuccess | Source::CachedDenial)
                    && self.is_as_asked(name)
                    && name.reversed_address().is_none();
                let steady_ms = if is_steady { fetched.0.steady_ms() } else { 0 };
                Ok(Verdict {
                    steady_ms,
                    ..self.relay(shown, name, &fetched)
                })
            }
            Lookup::Found(node) => {
                self.answer(shown, node);
                local(Rcode::NOERROR)
            }
            Lookup::NoSuchName => {
                self.deny();
                local(Rcode::NXDOMAIN)
            }
            Lookup::Alias(target) => {
                self.cname(shown, target);
                if self.question.qtype == Type::CNAME {
                    local(Rcode::NOERROR)
                } else {
                    self.follow(target, cnames + 1)
                }
            }
        }
    }

    /// Whether no alias of any kind has led to `name`. It must be the question's own, not a copy:
    /// an alias can lead to an equal name.
    #[inline]
    fn is_as_asked(&self, name: &Name) -> bool {
        std::ptr::eq(name, &raw const self.question.name)
    }

    /// Gives the answer of the cluster's DNS, where the settings rank it above the zone's.
    fn ask_cluster_dns(
        &mut self,
        shown: &Name,
        name: &Name,
        lookup: &Lookup<'_>,
    ) -> Result<Option<Verdict>, Box<UpstreamQuery>> {
        let ServerConfig {
            cut_off,
            fallthrough,
            ..
        } = *self.context.config;
        let (ask, believe_denial) = match lookup {
            Lookup::Found(node) => (cut_off && !node.is_pod_name(), true),
            Lookup::Alias(_) => (cut_off, true),
            Lookup::NoSuchName => (cut_off || fallthrough, false),
            // The address may have been given to a pod since.
            Lookup::NotOurs => (cut_off && name.reversed_address().is_some(), false),
            Lookup::Unknown => (false, false),
        };
        if !ask {
            return Ok(None);
        }
        let fetched = self.fetch(name, Via::ClusterDns)?;
        let rcode = fetched.0.answer().rcode;
        Ok(
            (rcode == Rcode::NOERROR || believe_denial && rcode == Rcode::NXDOMAIN)
                .then(|| self.relay(shown, name, &fetched)),
        )
    }

    fn host(&mut self, owner: &Name, host: Host<'_>) {
        let owner = owner.as_bytes();
        let ttl = self.context.config.rules.ttl;
        self.reply.set_authoritative();
        let push = |rtype, rdata: &[u8]| {
            fitted(self.reply.push(
                Section::Answer,
                Record {
                    owner,
                    rtype,
                    ttl,
                    rdata,
                },
            ));
        };
        self.found = host.records(self.question.qtype, push);
        if !self.found {
            self.deny();
        }
    }

    #[inline]
    fn answer(&mut self, owner: &Name, node: ZoneNode<'_>) {
        let reply = &mut *self.reply;
        let qtype = self.question.qtype;
        let rotation = fastrand::u32(..);
        reply.set_authoritative();
        self.found = node.records(owner, qtype, rotation, |record| {
            reply.push(Section::Answer, record)
        });
        if !self.found {
            return self.deny();
        }
        if qtype == Type::SRV {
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
    }

    #[inline]
    fn deny(&mut self) {
        self.reply.set_authoritative();
        fitted(self.context.zone.soa(&self.context.config.rules, |soa| {
            self.reply.push(Section::Authority, soa)
        }));
    }

    fn cname(&mut self, owner: &Name, target: &Name) {
        let ttl = self.context.config.rules.ttl;
        let record = Record {
            owner: owner.as_bytes(),
            rtype: Type::CNAME,
            ttl,
            rdata: target.as_bytes(),
        };
        self.reply.set_authoritative();
        fitted(self.reply.push(Section::Answer, record));
    }

    /// Gives the forwarder's answer for `name`, under the name `shown`.
    #[inline]
    fn relay(
        &mut self,
        shown: &Name,
        name: &Name,
        &(ref served, source): &(Served, Source),
    ) -> Verdict {
        let answer = served.answer();
        self.found = answer.completeness == AnswerKind::Positive;
        // No signature covers a rewrite or a CNAME of ours.
        if answer.authentic && self.is_as_asked(name) {
            self.reply.set_authentic();
        }
        if !answer.rcode.is_failure() && name.below(&self.context.config.rules.domain).is_some() {
            self.reply.set_authoritative();
        }
        let all = |reply: &mut Reply<'_>| {
            served
                .records(shown)
                .try_for_each(|(section, record)| reply.push(section, record))
        };
        if self.reply.optional(all).is_err() {
            // The name servers beside an answer are no part of it. SOAs and DNSSEC's proofs are.
            let mut needed = served.records(shown).filter(|&(section, record)| {
                section == Section::Answer
                    || section == Section::Authority && record.rtype != Type::NS
            });
            fitted(needed.try_for_each(|(section, record)| self.reply.push(section, record)));
        }
        Verdict::new(answer.rcode, source)
    }

    #[inline]
    fn fetch(&mut self, name: &Name, via: Via) -> Result<(Served, Source), Box<UpstreamQuery>> {
        let Context {
            forwarder,
            now,
            fetched,
            ..
        } = self.context;
        let renamed;
        let question = if self.is_as_asked(name) {
            self.question
        } else {
            renamed = Question {
                name: name.clone(),
                ..*self.question
            };
            &renamed
        };
        let upstream_query = || {
            Box::new(UpstreamQuery {
                question: question.clone(),
                via,
            })
        };
        if let Some(recorder) = self.context.recorder {
            recorder.borrow_mut().upstream_query = Some(*upstream_query());
        }
        let (served, source) = if let Some((_, served)) = fetched
            .iter()
            .find(|(done, _)| done.via == via && done.question == *question)
        {
            (served.clone(), Source::Upstream)
        } else {
            let served = forwarder
                .cached(question, via, now)
                .ok_or_else(upstream_query)?;
            if served.is_due_for_prefetch() {
                self.prefetch = Some(upstream_query());
            }
            let positive = served.answer().completeness == AnswerKind::Positive;
            (
                served,
                if positive {
                    Source::CachedSuccess
                } else {
                    Source::CachedDenial
                },
            )
        };
        let source = if served.freshness() == Freshness::Stale {
            Source::Stale
        } else {
            source
        };
        Ok((served, source))
    }
}
