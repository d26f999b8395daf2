//! Why the zone answers as it does.
//!
//! The outcome and the records come from [`Zone::lookup`], as the server's do. All that is added
//! here is where they came from, or the reason for a negative answer.

pub(crate) mod cause;
mod endpoints;
mod names;
mod ports;
mod reverse;
mod settings;

use nodens_wire::{Name, Record, Type};

use self::cause::Cause;
use crate::answer::node::{NameKind, Origin};
use crate::answer::seen::MAX_RECORDS;
use crate::index::budget::{Budget, MAX_STEPS};
use crate::index::snapshot::Coverage;
use crate::model::slice::Endpoint;
use crate::{Lookup, Zone, ZoneConfig};

#[derive(Debug, Default)]
pub struct Findings {
    pub records: Vec<Sourced>,
    /// Set where the zone has no record of the type asked.
    pub cause: Option<Cause>,
    pub notes: Vec<String>,
}

/// A record, and the objects behind it.
#[derive(Debug)]
pub struct Sourced {
    pub record: String,
    pub service: Option<String>,
    pub slice: Option<String>,
    pub pod: Option<String>,
}

impl Zone {
    pub fn explain(&self, config: &ZoneConfig, name: &Name, qtype: Type) -> Findings {
        let mut findings = Findings::default();
        let budget = &Budget::of(MAX_STEPS);
        let mut add = |rtype, rdata: &[u8], Origin { service, endpoint }: Origin<'_>| {
            findings.records.push(Sourced {
                record: Record {
                    owner: name.as_bytes(),
                    rtype,
                    ttl: config.ttl,
                    rdata,
                }
                .to_string(),
                service: service.map(|service| {
                    let import = if service.id.is_import() {
                        " (imported)"
                    } else {
                        ""
                    };
                    format!("{}{import}", service.id)
                }),
                slice: endpoint.map(|endpoint| endpoint.slice.id.name().escape_debug().to_string()),
                pod: endpoint
                    .and_then(Endpoint::pod)
                    .map(|(namespace, pod)| format!("{namespace}/{pod}")),
            });
            Ok(())
        };
        match self.lookup_within(config, name, budget) {
            Lookup::Unknown if !self.synced => findings.cause = Some(not_synced()),
            Lookup::Unknown if name.reversed_address().is_none() => {
                let by_setting = self.why_unknown(config, name);
                findings.cause = Some(by_setting.unwrap_or_else(|| needs_endpoints(self.coverage)));
            }
            Lookup::Unknown | Lookup::NotOurs => {}
            Lookup::NoSuchName => {
                let by_setting = self.why_left_out(config, name, budget);
                findings.cause =
                    by_setting.or_else(|| Some(self.why_no_name(config, name, budget)));
            }
            Lookup::Alias(target) => {
                let service = self
                    .split_at_service(config, name)
                    .map(|(members, _)| members.service);
                let _ = add(
                    Type::CNAME,
                    target.as_bytes(),
                    Origin {
                        service,
                        endpoint: None,
                    },
                );
            }
            Lookup::Found(node) => {
                if node.each(qtype, 0, budget, add) != Ok(true) {
                    findings.cause = settings::nameless_import(node, qtype, budget)
                        .or_else(|| Some(names::why_no_data(node, name, qtype, budget)));
                }
                findings
                    .notes
                    .extend(settings::topology(node, qtype, budget));
                match node.kind {
                    NameKind::Label(members, label) => {
                        findings
                            .notes
                            .extend(endpoints::outranked(node.endpoints(members, budget), label));
                    }
                    NameKind::Service(members) if members.service.is_headless() => {
                        findings
                            .notes
                            .extend(endpoints::left_out(node.endpoints(members, budget)));
                    }
                    NameKind::Service(members)
                        if findings.cause.is_none() && self.has_slices_of(members.service) =>
                    {
                        findings
                            .notes
                            .extend(endpoints::nothing_behind(node.endpoints(members, budget)));
                    }
                    _ => {}
                }
            }
        }
        if let Some(address) = name
            .reversed_address()
            .filter(|_| self.coverage == Coverage::All)
        {
            findings
                .notes
                .extend(self.claimants(config, address, budget));
        }
        // What a search that was cut short did not find may be there all the same.
        if budget.is_spent() || findings.records.len() == MAX_RECORDS {
            findings.notes = vec![format!(
                "there may be more: one query gets {MAX_STEPS} steps and {MAX_RECORDS} records"
            )];
            findings.cause = findings.records.is_empty().then(over_budget);
        }
        findings
    }
}

fn not_synced() -> Cause {
    Cause::new(
        "not-synced",
        "nodens is not synced: the first full list from the API has not arrived, so it denies nothing itself",
        "run `nodens probe` to see what is in the way",
    )
}

fn over_budget() -> Cause {
    Cause::new(
        "over-budget",
        "too many slices, endpoints or ports stand behind this name to search them all; nodens leaves what it cannot tell to the cluster's DNS",
        "look for repeated or leftover slices with `kubectl get endpointslices -A`",
    )
}

fn needs_endpoints(coverage: Coverage) -> Cause {
    let watched = match coverage {
        Coverage::Headless => "the slices of headless Services",
        Coverage::All | Coverage::None => "Services",
    };
    Cause::new(
        "needs-endpoints",
        format!(
            "the cluster's DNS has no such record, and this agent, which watches {watched} alone, cannot say why"
        ),
        "ask again with --kubeconfig, which reads the slices; a pod name that resolves only then needs watch: all",
    )
}
