//! Applying DNS policies to what other servers answer.

use std::net::IpAddr;

use nodens_cache::{Served, Via};
use nodens_wire::{Name, Rcode, Reason, Record, Section, Type};

use crate::policy::{Judge, Policy};
use crate::respond::{Forwarded, Link, Resolver, Verdict};

impl<'a> Resolver<'a, '_> {
    /// Another server answers with the node's rights, and may lead from any name into the cluster. So
    /// an answer that shows something hidden becomes NXDOMAIN, and every NXDOMAIN gets the same form.
    #[inline(never)]
    pub(in crate::respond) fn screen(
        &mut self,
        link: Link<'_>,
        forwarded: &Forwarded,
    ) -> Option<Verdict> {
        if let Some(policy) = self
            .auditor
            .and_then(|it| self.hider_of_answer(it, link.name, forwarded))
        {
            self.note(Reason::PolicyWouldHide, policy);
        }
        let judge = self.judge.filter(|judge| judge.hides_any())?;
        if let Some(policy) = self.hider_of_answer(judge, link.name, forwarded) {
            self.note(Reason::PolicyHides, policy);
        } else if forwarded.rcode() != Rcode::NXDOMAIN || link.is_host {
            return None;
        }
        self.found = false;
        self.write_negative(link.shown, None);
        Some(Verdict::new(Rcode::NXDOMAIN, forwarded.source))
    }

    fn hider_of_answer(
        &self,
        judge: Judge<'a>,
        asked: &Name,
        forwarded: &Forwarded,
    ) -> Option<&'a Policy> {
        let (zone, config) = (self.inputs.zone, self.inputs.config);
        let of_name = |name| self.hider_in_any_domain(judge, name);
        let of_address = |address: IpAddr| {
            // Any tenant can put any address into a slice, so only cluster IPs count.
            if !zone.has_cluster_ip(address) {
                return None;
            }
            let owners = |is_seen: &dyn Fn(&Name) -> bool| {
                zone.pointers_among(&config.zone, address, is_seen)
            };
            let has_seen_owner = !owners(&|it| self.hider(judge, it).is_none()).is_empty();
            self.hider(judge, owners(&|_| !has_seen_owner).first()?)
        };
        let of_record = |Record {
                             owner,
                             rtype,
                             rdata,
                             ..
                         }: Record<'_>| match rtype {
            // A tenant's own domain could otherwise try out addresses. Other owners are judged by their names.
            Type::A | Type::AAAA if forwarded.via == Via::Routes || owner != asked.as_bytes() => {
                None
            }
            Type::A => of_address(<[u8; 4]>::try_from(rdata).ok()?.into()),
            Type::AAAA => of_address(<[u8; 16]>::try_from(rdata).ok()?.into()),
            Type::CNAME | Type::PTR => of_name(Name::from_wire(rdata)?),
            Type::SRV => of_name(Name::from_wire(rdata.get(6..)?)?),
            _ => None,
        };
        // The records of a name that the client may see are its own business.
        let rewritten = (config.corefile.as_ref()).and_then(|it| it.rules.renamed(asked));
        let name = rewritten.as_ref().unwrap_or(asked);
        let is_seen = config.zone.namespace_of(name).is_some() && !config.routes_missing_name(name);
        let answers = forwarded
            .served
            .records(asked)
            .filter(|(section, _)| *section == Section::Answer);
        let mut answers = answers.filter(|(_, it)| !is_seen || it.rtype == Type::CNAME);
        answers.find_map(|(_, record)| {
            of_record(record).or_else(|| of_name(Name::from_wire(record.owner)?))
        })
    }

    /// The data of CoreDNS's SOA for the cluster, with the serial that the agent's own has for this client.
    #[inline]
    pub(in crate::respond) fn without_serial(&self, served: &Served) -> Option<Vec<u8>> {
        self.judge.filter(|judge| judge.hides_any())?;
        let mut records = served.records(&Name::ROOT).map(|(_, record)| record);
        let soa =
            records.find(|it| it.rtype == Type::SOA && it.rdata.starts_with(b"\x02ns\x03dns"))?;
        let (names, numbers) = soa.rdata.split_last_chunk::<20>()?;
        Some([names, &1_u32.to_be_bytes(), &numbers[4..]].concat())
    }
}
