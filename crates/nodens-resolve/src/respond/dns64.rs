//! AAAA records made from A records, for clients behind NAT64 (RFC 6147).

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::ControlFlow::Continue;

use nodens_wire::{AnswerKind, Name, Question, Rcode, Record, Section, Type};

use super::{Forwarded, Link, OrFetch, Resolver, Verdict};
use crate::Dns64Prefix;

/// Where no SOA says how long there will be no AAAA record (5.1.7).
const DEFAULT_TTL: u32 = 600;

/// An IPv4-mapped address is of no use on the wire, and counts as none (5.1.4).
fn is_mapped(record: &Record<'_>) -> bool {
    let address = <[u8; 16]>::try_from(record.rdata).map(Ipv6Addr::from);
    record.rtype == Type::AAAA && address.is_ok_and(|address| address.to_ipv4_mapped().is_some())
}

fn answers<'a>(from: &'a Forwarded, owner: &'a Name) -> impl Iterator<Item = Record<'a>> + Clone {
    let records = from.served.records(owner);
    records.filter_map(|(section, record)| (section == Section::Answer).then_some(record))
}

impl Resolver<'_, '_> {
    /// Such a client would reject a record that was made here, and makes its own (5.5).
    pub(super) fn client_validates(&self) -> bool {
        self.question.dnssec_ok && self.question.checking_disabled
    }

    /// The PTR of an address that was made is that of the IPv4 address (5.3.1). So are its other
    /// types, since NXDOMAIN for one would hide the PTR too.
    #[inline]
    pub(super) fn dns64_reverse(&self, name: &Name) -> Option<Name> {
        let config = self.inputs.config;
        let inner = config.routes.dns64_reverse(name)?;
        (!self.client_validates() && config.hosts.get(name).is_none()).then_some(inner)
    }

    pub(super) fn dns64(
        &mut self,
        link: Link<'_>,
        prefix: Dns64Prefix,
        asks_for_aaaa: bool,
    ) -> OrFetch<Verdict> {
        let mut longest_ttl = DEFAULT_TTL;
        let mut negative = None;
        if asks_for_aaaa {
            let real = self.fetch(link, self.via(link))?;
            let addresses = answers(&real, link.shown).filter(|record| record.rtype == Type::AAAA);
            let usable = addresses
                .clone()
                .filter(|record| !is_mapped(record))
                .count();
            let all = addresses.count();
            if real.rcode() == Rcode::NXDOMAIN || usable > 0 && usable == all {
                return Continue(self.relay(link, &real));
            }
            if usable > 0 {
                let screened = self.screen(link, &real);
                return Continue(
                    screened.unwrap_or_else(|| self.write_changed(link, &real, prefix, u32::MAX)),
                );
            }
            // Any failure counts as an empty answer (5.1.2).
            if real.served.answer().kind == AnswerKind::Negative {
                let soa =
                    (real.served.records(link.shown)).find(|(_, record)| record.rtype == Type::SOA);
                longest_ttl = soa.map_or(DEFAULT_TTL, |(_, soa)| soa.ttl);
                negative = Some(real);
            }
        }
        let question = Question {
            name: link.name.clone(),
            qtype: Type::A,
            ..*self.question
        };
        let v4 = self.fetch_question(&question, self.via(link))?;
        if v4.served.answer().kind == AnswerKind::Positive {
            let screened = self.screen(link, &v4);
            return Continue(
                screened.unwrap_or_else(|| self.write_changed(link, &v4, prefix, longest_ttl)),
            );
        }
        // A failure is passed on, since a negative answer in its place would be cached.
        let outcome = negative.filter(|_| !v4.rcode().is_failure()).unwrap_or(v4);
        Continue(self.relay(link, &outcome))
    }

    /// Writes an answer's CNAMEs and its addresses as AAAA records. No signature covers that.
    fn write_changed(
        &mut self,
        link: Link<'_>,
        from: &Forwarded,
        prefix: Dns64Prefix,
        longest_ttl: u32,
    ) -> Verdict {
        self.found = true;
        if from.served.answer().truncated {
            self.reply.set_truncated();
        }
        let _ = answers(from, link.shown).try_for_each(|record| {
            match (record.rtype, <[u8; 4]>::try_from(record.rdata)) {
                (Type::A, Ok(octets)) => {
                    let made = Record {
                        rtype: Type::AAAA,
                        ttl: record.ttl.min(longest_ttl),
                        rdata: &prefix.embed(Ipv4Addr::from(octets)).octets(),
                        ..record
                    };
                    self.reply.push(Section::Answer, made)
                }
                (Type::CNAME | Type::AAAA, _) if !is_mapped(&record) => {
                    self.reply.push(Section::Answer, record)
                }
                _ => Ok(()),
            }
        });
        Verdict {
            reason: from.served.reason(),
            rotates: from.served.rotates(),
            ..Verdict::new(Rcode::NOERROR, from.source)
        }
    }
}
