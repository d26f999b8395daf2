//! Following CoreDNS's Corefile, wherever the settings do not say otherwise.

use std::sync::Arc;

use nodens_cache::{Served, Via};
use nodens_corefile::{AclAction, Corefile, Decision, Line, Setting};
use nodens_wire::{Name, Rcode, Reason, Section, Type};
use nodens_zone::{Lookup, Zone, ZoneConfig};

use super::{Link, OrFetch, Resolver, Source, Verdict};
use crate::ServerConfig;

#[derive(Debug)]
pub struct FollowedCorefile {
    pub rules: Arc<Corefile>,
    /// The settings that come from it.
    pub defaults: Vec<Setting>,
    /// A rule that depends on the client. The agent then leaves the node's queries to CoreDNS, and
    /// passes on those that reach it all the same.
    pub for_each_client: Option<Line>,
    /// Each list that must allow the node, with a zone of it.
    pub acls_before_coredns: Vec<(Line, Name)>,
    /// The zone with all its names, if the operator's own settings hide some.
    pub whole_zone: Option<ZoneConfig>,
}

impl FollowedCorefile {
    /// Why the agent should not serve.
    pub fn objection(&self) -> Option<String> {
        let line = self.for_each_client.as_ref()?;
        Some(format!(
            "{line}, whose answers may depend on the client, and CoreDNS would see only the node; \
             so the node's queries are left to CoreDNS until that is removed, or the setting corefile is (corefile.follow in the chart)"
        ))
    }

    #[inline]
    fn decide<'a>(
        &'a self,
        config: &ServerConfig,
        zone: &Zone,
        name: &'a Name,
        qtype: Type,
    ) -> Decision<'a> {
        let decision = match &self.for_each_client {
            Some(line) => Decision::CoreDns(line),
            None => self.rules.decide(name, qtype),
        };
        let exists = |rules| {
            matches!(
                zone.lookup(rules, name),
                Lookup::Found(_) | Lookup::Alias(_)
            )
        };
        let is_hidden = |whole| exists(whole) && !exists(&config.zone);
        let is_operators = || {
            // A route above the cluster domain gets none of its names.
            let is_outside = config.zone.domain_of(name).is_none();
            is_outside && config.routes.is_claimed(name)
                || config.routes_missing_name(name)
                || config.zone.is_extension(name)
                || self.whole_zone.as_ref().is_some_and(is_hidden)
        };
        if decision == Decision::Cluster(None) || is_operators() {
            Decision::Cluster(None)
        } else {
            decision
        }
    }
}

impl Resolver<'_, '_> {
    /// The reply, if an `acl` does not let the query pass. `is_asked` is false for a CNAME's target.
    #[inline]
    pub(super) fn apply_acl(&mut self, name: &Name, is_asked: bool) -> Option<Verdict> {
        let corefile = self.inputs.config.corefile.as_ref()?;
        let client = Some(self.inputs.client).filter(|client| !client.is_unspecified());
        let (action, line) = corefile.rules.judge(name, self.question.qtype, client)?;
        self.record(line);
        Some(match action {
            AclAction::Block if is_asked => Verdict::failed(Reason::AclBlocks, Source::Acl),
            AclAction::Drop if is_asked => Verdict::failed(Reason::AclDrops, Source::Acl),
            // As from CoreDNS, a chain ends with the CNAME that leads to a blocked name.
            _ => Verdict::new(Rcode::NOERROR, Source::Acl),
        })
    }

    /// CoreDNS has followed the CNAMEs in `served` with the node's rights. If this client may not
    /// ask for one of their targets, this writes the chain up to that name.
    pub(super) fn cut_at_acl(&mut self, link: Link<'_>, served: &Served) -> Option<Verdict> {
        let corefile = self.inputs.config.corefile.as_ref()?;
        if corefile.rules.is_unrestricted(self.inputs.client) {
            return None;
        }
        let cnames = served.records(link.shown);
        let cnames =
            cnames.filter(|(section, it)| *section == Section::Answer && it.rtype == Type::CNAME);
        let mut targets = cnames
            .clone()
            .map(|(_, record)| Name::from_wire(record.rdata));
        let last =
            targets.position(|it| it.is_some_and(|it| self.apply_acl(&it, false).is_some()))?;
        for (section, record) in cnames.take(last + 1) {
            // `Reply` sets TC if it does not fit.
            let _ = self.reply.push(section, record);
        }
        Some(Verdict::new(Rcode::NOERROR, Source::Acl))
    }

    #[inline]
    pub(super) fn follow_corefile(&mut self, link: Link<'_>, cnames: usize) -> OrFetch<Verdict> {
        let (zone, config) = (self.inputs.zone, self.inputs.config);
        let decision = match &config.corefile {
            Some(corefile) => corefile.decide(config, zone, link.name, self.question.qtype),
            None => Decision::Cluster(None),
        };
        let with = |if_missing| Link { if_missing, ..link };
        match decision {
            Decision::Cluster(line) if link.skips_zone => {
                self.answer(with(line), Lookup::NotOurs, cnames)
            }
            Decision::SecondDomain(..) if link.skips_zone => {
                self.answer(link, Lookup::NotOurs, cnames)
            }
            Decision::Cluster(line) => {
                self.answer(with(line), zone.lookup(&config.zone, link.name), cnames)
            }
            Decision::Outside(line) => self.answer(with(line), Lookup::NotOurs, cnames),
            Decision::CoreDns(line) => self.leave_to_coredns(with(Some(line))),
            Decision::SecondDomain(second, line) => {
                let own_labels = link.name.suffixes().position(|suffix| suffix == second);
                let labels = link.name.labels().take(own_labels.unwrap_or(0));
                let first = config.zone.domain.child(labels);
                let lookup = (first.as_ref()).map(|name| (name, zone.lookup(&config.zone, name)));
                match (lookup, line) {
                    (None | Some((_, Lookup::NoSuchName)), Some(_)) => {
                        self.leave_to_coredns(with(line))
                    }
                    (None, None) => self.answer(link, Lookup::NoSuchName, cnames),
                    (Some((name, lookup)), _) => {
                        if let Some(recorder) = self.inputs.recorder {
                            let hops = &mut recorder.borrow_mut().hops;
                            hops.last_mut()
                                .into_iter()
                                .for_each(|hop| hop.name = name.clone());
                        }
                        let is_as_asked = false;
                        self.answer(
                            Link {
                                name,
                                is_as_asked,
                                ..link
                            },
                            lookup,
                            cnames,
                        )
                    }
                }
            }
        }
    }

    /// Of the route's own rules, only those for AAAA records apply, and only to outside names.
    fn leave_to_coredns(&mut self, link: Link<'_>) -> OrFetch<Verdict> {
        let config = self.inputs.config;
        if config.zone.domain_of(link.name).is_none() && config.routes.forwards(link.name) {
            return self.route(link);
        }
        self.forward(link)
    }

    /// Whether no change to the cluster's objects can take `name` back from CoreDNS.
    pub(super) fn is_always_left_to_coredns(&self, name: &Name) -> bool {
        self.inputs
            .config
            .corefile
            .as_ref()
            .is_some_and(|corefile| {
                let decision = corefile.rules.decide(name, self.question.qtype);
                corefile.whole_zone.is_none() && !matches!(decision, Decision::SecondDomain(..))
            })
    }

    /// Who is asked in place of the route's upstreams.
    #[inline]
    pub(super) fn via(&self, link: Link<'_>) -> Via {
        link.if_missing.map_or(Via::Routes, |line| {
            self.record(line);
            Via::Corefile
        })
    }

    pub(super) fn record(&self, line: &Line) {
        if let Some(recorder) = self.inputs.recorder {
            recorder.borrow_mut().corefile_line = Some(line.clone());
        }
    }
}
