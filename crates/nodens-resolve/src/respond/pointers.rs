//! The PTRs of a pod's address, where the agent watches only the slices of headless Services.
//!
//! Any tenant can put any address into such a slice. Its PTR must not displace the one that the
//! pod's own Service gives, which only the cluster's DNS knows.

use std::ops::ControlFlow::Continue;

use nodens_cache::Via;
use nodens_wire::{Name, Rcode, Record, Section, Type};
use nodens_zone::ZoneNode;

use super::{Link, OrFetch, Resolver, Source, Verdict};

impl Resolver<'_, '_> {
    /// The zone's PTRs, and those of the cluster's DNS for the other namespaces.
    pub(super) fn join_pointers(&mut self, link: Link<'_>, node: ZoneNode<'_>) -> OrFetch<Verdict> {
        let forwarded = self.fetch(link, Via::ClusterDns)?;
        let config = &self.inputs.config.zone;
        let mut targets = Vec::new();
        let own = node.records(link.shown, Type::PTR, 0, |record| {
            targets.extend(Name::from_wire(record.rdata));
            Ok(())
        });
        if own.is_err() || forwarded.rcode().is_failure() {
            return Continue(self.relay(link, &forwarded));
        }
        let records = forwarded.served.records(link.shown);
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
        self.found = true;
        self.reply.set_authoritative();
        for target in &targets {
            let record = Record {
                owner: link.shown.as_bytes(),
                rtype: Type::PTR,
                ttl: config.ttl,
                rdata: target.as_bytes(),
            };
            // `Reply` sets TC if it does not fit.
            let _ = self.reply.push(Section::Answer, record);
        }
        Continue(Verdict::new(Rcode::NOERROR, Source::Zone))
    }
}
