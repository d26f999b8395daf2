//! Walking a pod's search list for it, at its first question.
//!
//! The reply is put together for this one client, so it never enters the cache.

use nodens_wire::{Name, Question, Rcode, Type};
use nodens_zone::Pod;

use super::{Resolver, Source, UpstreamQuery, Verdict};

/// The kubelet cuts a longer list, and then what the pod has is not known.
const MAX_SEARCH: usize = 32;

impl Resolver<'_, '_> {
    /// For a question that the zone has just denied. With `None`, the reply must be made again.
    pub(super) fn shortcut(&mut self, pod: &Pod) -> Result<Option<Verdict>, Box<UpstreamQuery>> {
        let asked = &self.question.name;
        let config = self.context.config;
        // A terminating pod's address may be another's already.
        let Some(search) = pod.search.as_ref().filter(|_| !pod.terminating) else {
            return Ok(None);
        };
        let cluster = &config.rules.domain;
        let Some(services) = cluster.child([&b"svc"[..]]) else {
            return Ok(None);
        };
        let Some(own) = services.child([pod.id.namespace().as_bytes()]) else {
            return Ok(None);
        };
        // With as many dots as ndots, the pod has tried the name as it stands already.
        let Some(short) = asked
            .below(&own)
            .filter(|short| (1..=search.ndots).contains(&short.clone().count()))
        else {
            return Ok(None);
        };
        if 3 + config.node_search.len() + search.domains.len() > MAX_SEARCH {
            return Ok(None);
        }

        let suffixes = [&services, cluster]
            .into_iter()
            .chain(&config.node_search)
            .chain(&search.domains)
            .chain([&Name::ROOT]);
        for suffix in suffixes {
            let Some(candidate) = suffix.child(short.clone()) else {
                break;
            };
            let verdict = self.through(&candidate)?;
            match verdict.rcode {
                Rcode::NXDOMAIN => {}
                Rcode::NOERROR if self.found => {
                    return Ok(Some(Verdict {
                        source: Source::Shortcut,
                        ..verdict
                    }));
                }
                Rcode::NOERROR if self.has_other_family(&candidate)? => {
                    return self.through(&candidate).map(|verdict| {
                        Some(Verdict {
                            source: Source::Shortcut,
                            ..verdict
                        })
                    });
                }
                // After a failure, or a name with no address at all, C libraries go different ways.
                _ => break,
            }
        }
        Ok(None)
    }

    /// Starts the reply again, with a CNAME to `candidate`.
    fn through(&mut self, candidate: &Name) -> Result<Verdict, Box<UpstreamQuery>> {
        self.reply.clear();
        self.cname(&self.question.name, candidate);
        self.follow(candidate, 1)
    }

    /// A and AAAA must agree on where the search ends, or musl drops both. This spoils the reply.
    fn has_other_family(&mut self, candidate: &Name) -> Result<bool, Box<UpstreamQuery>> {
        let qtype = match self.question.qtype {
            Type::A => Type::AAAA,
            Type::AAAA => Type::A,
            _ => return Ok(false),
        };
        let question = Question {
            qtype,
            ..self.question.clone()
        };
        let mut other = Resolver {
            context: self.context,
            question: &question,
            reply: self.reply,
            prefetch: None,
            found: false,
        };
        other.through(candidate).map(|_| other.found)
    }
}
