//! The PTRs of a pod's address, where the agent does not watch every slice.
//!
//! Any tenant can put any address into a slice that it does watch. That PTR must not displace the one
//! that the pod's own Service gives, which only the cluster's DNS knows.

use std::ops::ControlFlow::Continue;

use nodens_cache::{Served, Via};
use nodens_wire::{Name, Rcode, Record, Section, Type};

use super::{Link, OrFetch, Resolver, Source, Verdict};

impl Resolver<'_, '_> {
    pub(super) fn join_pointers(&mut self, link: Link<'_>) -> OrFetch<Verdict> {
        let forwarded = self.fetch(link, Via::ClusterDns)?;
        let Some(address) = link
            .name
            .reversed_address()
            .filter(|_| !forwarded.rcode().is_failure())
        else {
            return Continue(self.relay(link, &forwarded));
        };
        let own = (self.inputs.zone).pointers_among(&self.inputs.config.zone, address, &|_| true);
        let targets = self.with_others_pointers(own, link, &forwarded.served);
        Continue(self.write_pointers(link, &targets))
    }

    /// Adds those of the cluster's DNS, for the namespaces that have none yet.
    pub(super) fn with_others_pointers(
        &self,
        mut targets: Vec<Name>,
        link: Link<'_>,
        served: &Served,
    ) -> Vec<Name> {
        let config = &self.inputs.config.zone;
        let records = served.records(link.shown);
        let records =
            records.filter(|(section, it)| *section == Section::Answer && it.rtype == Type::PTR);
        for target in records.filter_map(|(_, record)| Name::from_wire(record.rdata)) {
            let namespace = config.namespace_of(&target);
            if namespace.is_some()
                && targets
                    .iter()
                    .all(|it| config.namespace_of(it) != namespace)
            {
                targets.push(target);
            }
        }
        targets
    }

    pub(super) fn write_pointers(&mut self, link: Link<'_>, targets: &[Name]) -> Verdict {
        self.found = matches!(self.question.qtype, Type::PTR | Type::ANY);
        self.reply.set_authoritative();
        if !self.found {
            self.write_negative(link.shown, None);
        }
        for target in targets.iter().filter(|_| self.found) {
            let record = Record {
                owner: link.shown.as_bytes(),
                rtype: Type::PTR,
                ttl: self.inputs.config.zone.ttl,
                rdata: target.as_bytes(),
            };
            // `Reply` sets TC if it does not fit.
            let _ = self.reply.push(Section::Answer, record);
        }
        Verdict::new(Rcode::NOERROR, Source::Zone)
    }
}
