//! Walking a pod's search list for it, at its first question.
//!
//! The reply is put together for this one client, so it never enters the cache.

use std::ops::ControlFlow::Continue;

use nodens_wire::{Labels, Name, Question, Rcode, Type};
use nodens_zone::Pod;

use super::{OrFetch, Resolver, Source, Verdict};
use crate::ServerConfig;

/// The kubelet cuts a longer list, and then what the pod has is not known.
const MAX_SEARCH: usize = 32;

/// What `pod` was given to look up, and the suffixes that it would try next. `None` unless `asked`
/// is the first name of a search whose rest is known.
fn rest_of_search<'a>(
    asked: &'a Name,
    pod: &'a Pod,
    config: &'a ServerConfig,
) -> Option<(Labels<'a>, impl Iterator<Item = Name>)> {
    let search = pod.search.as_ref()?;
    let cluster = &config.zone.domain;
    let services = cluster.child([&b"svc"[..]])?;
    let own = services.child([pod.id.namespace().as_bytes()])?;
    let short = asked.below(&own)?;
    // With as many dots as ndots, the pod has tried the name as it stands already.
    let is_first = (1..=search.ndots).contains(&short.clone().count());
    let is_whole = 3 + config.node_search.len() + search.domains.len() <= MAX_SEARCH;
    let suffixes = [services, cluster.clone()]
        .into_iter()
        .chain(config.node_search.iter().cloned())
        .chain(search.domains.iter().cloned())
        .chain([Name::ROOT]);
    (is_first && is_whole).then_some((short, suffixes))
}

impl Resolver<'_, '_> {
    /// For a name that has just got NXDOMAIN from the zone. With `None`, the reply must be made again.
    pub(super) fn shortcut(&mut self, pod: &Pod) -> OrFetch<Option<Verdict>> {
        let asked = &self.question.name;
        let Some((short, suffixes)) = rest_of_search(asked, pod, self.inputs.config) else {
            return Continue(None);
        };
        for candidate in suffixes.map_while(|suffix| suffix.child(short.clone())) {
            let verdict = self.through(&candidate)?;
            let verdict = match verdict.rcode {
                Rcode::NXDOMAIN => continue,
                Rcode::NOERROR if self.found => verdict,
                Rcode::NOERROR => match self.other_family(&candidate)? {
                    Some((_, true)) => self.through(&candidate)?,
                    // Under `aaaa: off`, only the A records tell whether a name exists.
                    Some((Rcode::NXDOMAIN, _)) if verdict.source == Source::Route => continue,
                    _ => break,
                },
                // After a failure, or a name with no address at all, C libraries go different ways.
                _ => break,
            };
            return Continue(Some(Verdict {
                source: Source::Shortcut,
                ..verdict
            }));
        }
        Continue(None)
    }

    /// Starts the reply again, with a CNAME to `candidate`.
    fn through(&mut self, candidate: &Name) -> OrFetch<Verdict> {
        self.reply.clear();
        self.forget_policies();
        self.write_cname(&self.question.name, candidate);
        self.follow(candidate, 1)
    }

    /// A and AAAA must agree on where the search ends, or musl drops both. So this gives the
    /// other one's code, and whether it has records. It overwrites the reply.
    fn other_family(&mut self, candidate: &Name) -> OrFetch<Option<(Rcode, bool)>> {
        let qtype = match self.question.qtype {
            Type::A => Type::AAAA,
            Type::AAAA => Type::A,
            _ => return Continue(None),
        };
        let question = Question {
            qtype,
            ..self.question.clone()
        };
        let mut other = Resolver::new(self.inputs, &question, self.reply);
        other.judge = self.judge;
        let verdict = other.through(candidate)?;
        Continue(Some((verdict.rcode, other.found)))
    }
}
