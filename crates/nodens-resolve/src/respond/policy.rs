//! Applying DNS policies to each name, before anything looks it up.

mod answers;
#[cfg(test)]
mod tests;

use std::ops::ControlFlow::Continue;

use nodens_cache::Via;
use nodens_corefile::Decision;
use nodens_wire::{Name, Rcode, Reason, Type};
use nodens_zone::Lookup;

use super::{Link, MAX_CHAIN, OrFetch, Resolver, Source, Verdict};
use crate::policy::{Judge, Policy};

/// What the policies make of one name.
enum Ruling<'a> {
    Allowed,
    /// With whether the name's owner exists, and so whether that is worth a report.
    Hidden(&'a Policy, bool),
    Denied(&'a Policy),
    /// It is an outside name to this client, whatever the zone has. With the policy that hides what that has.
    Outside(Option<&'a Policy>),
    Pointers(Vec<Name>),
}

impl<'a> Resolver<'a, '_> {
    /// `None` if the query goes on as any other.
    #[inline(never)]
    pub(super) fn apply_policies(
        &mut self,
        link: Link<'_>,
        cnames: usize,
    ) -> OrFetch<Option<Verdict>> {
        if let Some(auditor) = self.auditor {
            match self.rule(auditor, link) {
                Ruling::Hidden(policy, true) | Ruling::Outside(Some(policy)) => {
                    self.note(Reason::PolicyWouldHide, policy);
                }
                Ruling::Denied(policy) => self.note(Reason::PolicyWouldDeny, policy),
                _ => {}
            }
        }
        let Some(judge) = self.judge else {
            return Continue(None);
        };
        let mut ruling = self.rule(judge, link);
        // Only the cluster's DNS knows the other slices, and it may pass the name on.
        let zone = self.inputs.zone;
        if let Some(address) = link
            .name
            .reversed_address()
            .filter(|_| !zone.has_all_pointers())
            && match ruling {
                Ruling::Pointers(_) => {
                    !zone.has_cluster_ip(address)
                        && judge.find(|it| it.forbids(link.name)).is_none()
                }
                _ => matches!(ruling, Ruling::Outside(_)),
            }
        {
            let forwarded = self.fetch(link, Via::ClusterDns)?;
            if forwarded.rcode().is_failure() {
                return Continue(Some(self.relay(link, &forwarded)));
            }
            let own = if let Ruling::Pointers(own) = ruling {
                own
            } else {
                Vec::new()
            };
            let mut targets = self.with_others_pointers(own, link, &forwarded.served);
            let hider = targets.iter().find_map(|target| self.hider(judge, target));
            targets.retain(|target| self.hider(judge, target).is_none());
            ruling = if targets.is_empty() {
                Ruling::Outside(hider)
            } else {
                Ruling::Pointers(targets)
            };
        }
        Continue(Some(match ruling {
            Ruling::Allowed => return Continue(None),
            Ruling::Outside(hider) => {
                let skips_zone = true;
                let verdict = self.follow_corefile(Link { skips_zone, ..link }, cnames)?;
                if let Some(policy) = hider.filter(|_| verdict.rcode == Rcode::NXDOMAIN) {
                    self.note(Reason::PolicyHides, policy);
                }
                verdict
            }
            Ruling::Pointers(targets) => self.write_pointers(link, &targets),
            Ruling::Hidden(policy, exists) => {
                if exists {
                    self.note(Reason::PolicyHides, policy);
                }
                self.write_negative(link.shown, None);
                Verdict::new(Rcode::NXDOMAIN, Source::Zone)
            }
            Ruling::Denied(policy) => {
                self.note(Reason::PolicyDenies, policy);
                self.write_negative(link.shown, None);
                Verdict::new(Rcode::NXDOMAIN, Source::Policy)
            }
        }))
    }

    /// Only the last name of a search path counts.
    pub(super) fn forget_policies(&mut self) {
        self.by_policy = None;
        if let Some(recorder) = self.inputs.recorder {
            recorder.borrow_mut().policy = None;
        }
    }

    fn note(&mut self, reason: Reason, policy: &Policy) {
        self.by_policy = Some(reason);
        if let Some(recorder) = self.inputs.recorder {
            recorder.borrow_mut().policy = Some((reason, policy.name.clone()));
        }
    }

    fn hider(&self, judge: Judge<'a>, name: &Name) -> Option<&'a Policy> {
        judge.find(|it| it.hides(name, self.inputs.zone, &self.inputs.config.zone))
    }

    fn in_first_domain(&self, name: &Name) -> Option<Name> {
        let config = self.inputs.config;
        let corefile = config
            .corefile
            .as_ref()
            .filter(|_| config.zone.domain_of(name).is_none())?;
        corefile.rules.in_first_domain(name)
    }

    /// The name of the Service that `name` belongs to, and whether it is beneath that.
    fn service_of(&self, name: &Name) -> Option<(Name, bool)> {
        let domain = &self.inputs.config.zone.domain;
        let first = self.in_first_domain(name);
        let labels = first.as_ref().unwrap_or(name).below(domain)?;
        let beneath = labels.clone().count().checked_sub(3)?;
        Some((domain.child(labels.skip(beneath))?, beneath > 0))
    }

    /// CoreDNS follows ExternalNames by itself, also for the names beneath them, and asks its upstreams wherever they lead.
    fn rule_on_targets(&self, judge: Judge<'a>, name: &Name) -> Option<Ruling<'a>> {
        let (zone, config) = (self.inputs.zone, self.inputs.config);
        let mut name = name.clone();
        for _ in 0..MAX_CHAIN {
            let (service, _) = self.service_of(&name)?;
            let Lookup::Alias(target) = zone.lookup(&config.zone, &service) else {
                return None;
            };
            name = target.clone();
            if let Some(policy) = self.hider_in_any_domain(judge, name.clone()) {
                return Some(Ruling::Hidden(policy, true));
            } else if name.below(&config.zone.domain).is_none()
                && self.in_first_domain(&name).is_none()
            {
                break;
            }
        }
        judge.find(|it| it.forbids(&name)).map(Ruling::Denied)
    }

    /// For a name that another server deals with. One that a route may answer counts as an outside name.
    fn hider_in_any_domain(&self, judge: Judge<'a>, name: Name) -> Option<&'a Policy> {
        let config = self.inputs.config;
        let name = self.in_first_domain(&name).unwrap_or(name);
        self.hider(judge, &name)
            .filter(|_| !config.routes_missing_name(&name))
    }

    fn rule(&self, judge: Judge<'a>, link: Link<'_>) -> Ruling<'a> {
        let (zone, config) = (self.inputs.zone, self.inputs.config);
        let decision =
            (config.corefile.as_ref()).map(|it| it.rules.decide(link.name, self.question.qtype));
        let rewritten = (config.corefile.as_ref()).and_then(|it| it.rules.renamed(link.name));
        if let Some(policy) = rewritten
            .clone()
            .and_then(|it| self.hider_in_any_domain(judge, it))
        {
            return Ruling::Hidden(policy, true);
        }
        let passed_on = rewritten.as_ref().unwrap_or(link.name);
        let is_for_coredns = config.cut_off || matches!(decision, Some(Decision::CoreDns(_)));
        let may_fall_through = || {
            let falls = config.falls_through(link.name)
                || matches!(
                    decision,
                    Some(Decision::Cluster(Some(_)) | Decision::SecondDomain(_, Some(_)))
                );
            falls
                && self
                    .service_of(link.name)
                    .is_some_and(|(_, is_beneath)| is_beneath)
        };
        if (is_for_coredns || may_fall_through())
            && self.question.qtype != Type::CNAME
            && self.hider_in_any_domain(judge, passed_on.clone()).is_none()
            && let Some(ruling) = self.rule_on_targets(judge, passed_on)
        {
            return ruling;
        }
        let renamed = self.in_first_domain(link.name);
        let name = renamed.as_ref().unwrap_or(link.name);
        // Aliases are the operator's own, so either name may be the one that is listed.
        let unless_denied = |ruling| {
            let forbids = judge.find(|it| it.forbids(link.name) && it.forbids(link.shown));
            forbids.map_or(ruling, Ruling::Denied)
        };
        if config.zone.domain_of(name).is_some() {
            let is_routed = config.routes_missing_name(name);
            let is_passed_on = is_routed
                || config.falls_through(name)
                || !matches!(
                    decision,
                    None | Some(Decision::Cluster(None) | Decision::SecondDomain(_, None))
                );
            let exists = || zone.has_namespace(config.zone.namespace_of(name).unwrap_or_default());
            return match self.hider(judge, name) {
                Some(policy) if is_routed => {
                    unless_denied(Ruling::Outside(exists().then_some(policy)))
                }
                Some(policy) => Ruling::Hidden(policy, exists()),
                // What the zone lacks could go on to an upstream.
                None if is_passed_on && !link.is_host => match zone.lookup(&config.zone, name) {
                    Lookup::NoSuchName => unless_denied(Ruling::Allowed),
                    Lookup::Unknown if is_routed => unless_denied(Ruling::Allowed),
                    _ => Ruling::Allowed,
                },
                None => Ruling::Allowed,
            };
        }
        if config.special.get(name).is_some() {
            return Ruling::Allowed;
        }
        if let Some(address) = name.reversed_address().filter(|_| !link.is_host) {
            let targets =
                zone.pointers_among(&config.zone, address, &|it| self.hider(judge, it).is_none());
            return if targets.is_empty() {
                let hidden = zone.pointers_among(&config.zone, address, &|_| true);
                unless_denied(Ruling::Outside(
                    hidden.first().and_then(|it| self.hider(judge, it)),
                ))
            } else {
                Ruling::Pointers(targets)
            };
        }
        // Its names have the namespace in a place that only CoreDNS knows.
        if let Some(Decision::CoreDns(line) | Decision::Outside(Some(line))) = decision
            && line.text.split(' ').next() == Some("k8s_external")
            && let Some(policy) = judge.find(|it| it.policy.cluster != crate::ClusterNames::All)
        {
            return Ruling::Hidden(policy, true);
        }
        unless_denied(Ruling::Allowed)
    }
}
