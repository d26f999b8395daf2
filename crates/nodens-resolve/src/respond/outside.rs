//! A name that the zone does not have, as its route answers it: by itself, or from its upstreams.

use std::ops::ControlFlow::Continue;

use nodens_cache::Via;
use nodens_wire::{AnswerKind, Name, Rcode, Reason, Type};
use nodens_zone::Lookup;

use super::{Link, OrFetch, Resolver, Source, Verdict};
use crate::{RouteAction, RouteRule};

impl Resolver<'_, '_> {
    #[inline]
    pub(super) fn route(&mut self, link: Link<'_>) -> OrFetch<Verdict> {
        let Some((zone, rule)) = self.inputs.config.routes.find(link.name) else {
            return self.forward(link);
        };
        let is_aaaa = self.question.qtype == Type::AAAA;
        let verdict = match (rule.action, rule.dns64) {
            (RouteAction::Refuse, _) => {
                self.reply.clear();
                return Continue(Verdict::failed(Reason::RouteRefuses, Source::Route));
            }
            (RouteAction::Nxdomain, _) if !is_above_addresses(link.name) => {
                link.not_found_in(Source::Route)
            }
            (RouteAction::Forward, Some(prefix)) if is_aaaa && !self.client_validates() => {
                return self.dns64(link, prefix, rule.aaaa);
            }
            (RouteAction::Forward, _) if rule.aaaa || !is_aaaa => return self.forward(link),
            _ => Verdict::new(Rcode::NOERROR, Source::Route),
        };
        self.write_route_negative(link.shown, zone, verdict.rcode);
        Continue(verdict)
    }

    /// Whether the route answers in place of the zone, for a name that both cover. It does if the
    /// zone lacks the name. If the name is only a namespace in the zone, the route answers unless it
    /// says NXDOMAIN, which would also hide the Services beneath that name (RFC 8020).
    pub(super) fn yields_to_route(&mut self, link: Link<'_>, lookup: &Lookup<'_>) -> OrFetch<bool> {
        Continue(match lookup {
            Lookup::NoSuchName => true,
            Lookup::Found(node)
                if node.is_only_a_parent()
                    && self.may_hide_a_host(link)
                    && !self.is_forbidden(link) =>
            {
                self.fetch(link, Via::Routes)?.rcode() != Rcode::NXDOMAIN
            }
            _ => false,
        })
    }

    fn may_hide_a_host(&self, link: Link<'_>) -> bool {
        let config = self.inputs.config;
        let is_external = config.zone.domain_of(link.name) == config.zone.external_domain.as_ref();
        let is_asked = |(_, rule): (_, RouteRule)| {
            self.question.qtype != Type::AAAA || rule.aaaa || rule.dns64.is_some()
        };
        is_external && self.forwards(link) && config.routes.find(link.name).is_some_and(is_asked)
    }

    fn is_forbidden(&self, link: Link<'_>) -> bool {
        (self.judge).is_some_and(|judge| judge.find(|it| it.forbids(link.name)).is_some())
    }

    fn forwards(&self, link: Link<'_>) -> bool {
        self.inputs.config.routes.forwards(link.name)
    }

    pub(super) fn has_routed_records(&mut self, link: Link<'_>) -> OrFetch<bool> {
        if !self.forwards(link) {
            return Continue(false);
        }
        let routed = self.fetch(link, Via::Routes)?;
        Continue(routed.served.answer().kind == AnswerKind::Positive)
    }

    #[inline]
    pub(super) fn forward(&mut self, link: Link<'_>) -> OrFetch<Verdict> {
        let forwarded = self.fetch(link, self.via(link))?;
        let mut verdict = self.relay(link, &forwarded);
        // A reverse name becomes the zone's as soon as a pod has that address, and a name in one
        // of its domains as soon as a Service has it.
        if link.is_as_asked
            && !self.is_for_one_client
            && matches!(
                verdict.source,
                Source::CachedSuccess | Source::CachedNegative
            )
            && link.name.reversed_address().is_none()
            && !self.inputs.config.routes_missing_name(link.name)
            && (link.if_missing.is_none() || self.is_always_left_to_coredns(link.name))
        {
            verdict.cacheable_for = forwarded.served.cacheable_for();
        }
        Continue(verdict)
    }
}

/// Whether it is the reverse name of a network. NXDOMAIN for it would hide the PTRs of the pods
/// there too (RFC 8020).
fn is_above_addresses(name: &Name) -> bool {
    let (whole, is_part): (usize, fn(&[u8]) -> bool) = if name.is_reverse_v4() {
        (4, |label| label.iter().all(u8::is_ascii_digit))
    } else if name.is_reverse_v6() {
        (
            32,
            |label| matches!(label, [digit] if digit.is_ascii_hexdigit()),
        )
    } else {
        return false;
    };
    let parts = name.labels().count() - 2;
    parts < whole && name.labels().take(parts).all(is_part)
}
