//! Before the zone is listed: whether a negative answer from the cluster's DNS may be passed on.
//!
//! That server has no pod names, nor the names that some settings add. Clients cache its NXDOMAIN,
//! so a query for what may be such a name waits for the list instead. Most missing names come from
//! a search path and must not wait, so the cluster's DNS is first asked about the name's parent.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use nodens_cache::{Served, Via};
use nodens_wire::{AnswerKind, Name, Question, Rcode, Section, Type};
use nodens_zone::{PodNames, PodRecords, Zone, ZoneConfig, parse_dashed};

use super::{Missing, OrFetch, Resolver, has_answers};

/// How long after its arrival a query stops waiting for a list. Stub resolvers give up after 5 s.
pub const MAX_SYNC_WAIT: Duration = Duration::from_secs(3);

/// An SRV record's priority, weight and port, which come before its target.
const SRV_FIELDS: usize = 6;

/// A list from the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    /// The one that makes the agent synced.
    First,
    /// Of ServiceImports. It is only waited for after the first.
    Imports,
}

impl List {
    pub fn is_in(self, zone: &Zone) -> bool {
        match self {
            Self::First => zone.is_synced(),
            Self::Imports => zone.has_imports(),
        }
    }

    /// The next list that the zone needs for `name`.
    fn needed_for(name: &Name, zone: &Zone, config: &ZoneConfig) -> Option<Self> {
        let is_imported =
            (config.clusterset_domain.as_ref()).is_some_and(|domain| name.below(domain).is_some());
        let imports = is_imported.then_some(Self::Imports);
        let mut lists = std::iter::once(Self::First).chain(imports);
        lists.find(|list| !list.is_in(zone))
    }
}

/// When a name that the cluster's DNS lacks may have records in the zone.
enum MayExist {
    Never,
    /// The cluster's DNS has no way to rule it out.
    Always,
    /// If this Service or namespace exists.
    Under(Name),
    /// If this Service exists, and is headless.
    UnderHeadless(Name),
}

fn may_exist(name: &Name, config: &ZoneConfig) -> MayExist {
    use MayExist::{Always, Never, Under, UnderHeadless};

    let Some(domain) = config.domain_of(name) else {
        // The cluster's DNS has a PTR for every address of its own cluster, but not for imported ones.
        let may_be_imported =
            config.clusterset_domain.is_some() && name.reversed_address().is_some();
        return if may_be_imported { Always } else { Never };
    };
    let labels: Vec<_> = name.below(domain).into_iter().flatten().collect();
    let parent = |labels: &[&[u8]], condition: fn(Name) -> MayExist| {
        let labels = labels.iter().copied().chain([&b"svc"[..]]);
        config.domain.child(labels).map_or(Never, condition)
    };
    let is_address = |label| parse_dashed(label).is_some();
    if *domain == config.domain {
        match labels[..] {
            [label, service, namespace, b"svc"] if is_address(label) => {
                parent(&[service, namespace], Under)
            }
            [_pod, service, namespace, b"svc"] if config.pod_names != PodNames::Off => {
                parent(&[service, namespace], UnderHeadless)
            }
            // These exist even under a Service without endpoints, which the cluster's DNS denies.
            [.., b"_zone", _service, _namespace, b"svc"] if config.zonal => Always,
            [label, namespace, b"pod"]
                if is_address(label) && config.pod_records == PodRecords::On =>
            {
                parent(&[namespace], Under)
            }
            _ => Never,
        }
    } else if Some(domain) == config.clusterset_domain.as_ref() {
        match labels[..] {
            [.., _import, namespace, b"svc"] => parent(&[namespace], Under),
            [b"dns-version"] => Always,
            _ => Never,
        }
    } else {
        match labels[..] {
            [service, namespace] | [[b'_', ..], [b'_', ..], service, namespace] => {
                parent(&[service, namespace], Under)
            }
            _ => Never,
        }
    }
}

fn is_service(name: &Name, config: &ZoneConfig) -> bool {
    let labels = name.below(&config.domain).into_iter().flatten();
    labels.skip(2).eq([b"svc"])
}

/// From the answer to an SRV query for `service`. Only a headless Service has targets beneath its
/// own name, and it has no targets at all if it has no ports.
fn may_be_headless(service: &Name, served: &Served) -> bool {
    let records = served.records(service);
    let mut answers = (records.filter(|(section, _)| *section == Section::Answer)).peekable();
    answers.peek().is_none()
        || answers.any(|(_, record)| {
            let target = record.rdata.get(SRV_FIELDS..).and_then(Name::from_wire);
            record.rtype == Type::SRV
                && target
                    .is_some_and(|target| target != *service && target.below(service).is_some())
        })
}

impl Resolver<'_, '_> {
    /// Continues if `served`, the answer of the cluster's DNS for `name`, may be passed on.
    pub(super) fn hold_for_sync(&mut self, name: &Name, served: &Served) -> OrFetch<()> {
        let answer = served.answer();
        if answer.rcode == Rcode::NXDOMAIN && !has_answers(served) {
            return self.hold_denied(name);
        }
        let is_empty = answer.kind != AnswerKind::Positive && !answer.rcode.is_failure();
        let config = &self.inputs.config.zone;
        if self.inputs.zone.is_synced() || !is_empty || !is_service(name, config) {
            return Continue(());
        }
        // It may be an ExternalName Service whose target only nodens knows. CoreDNS then gives
        // NODATA, and leaves out the CNAME if the target is in the cluster domain.
        let alias = self.ask_aside(name, Type::CNAME)?;
        let cname = alias
            .records(name)
            .find(|(_, record)| record.rtype == Type::CNAME);
        if let Some(target) = cname.and_then(|(_, record)| Name::from_wire(record.rdata))
            && config.domain_of(&target).is_some()
            && self.ask_about(&target)?.is_none()
        {
            return self.hold_denied(&target);
        }
        Continue(())
    }

    /// For a name that has NXDOMAIN from the cluster's DNS.
    fn hold_denied(&mut self, name: &Name) -> OrFetch<()> {
        let config = &self.inputs.config.zone;
        let Some(list) = List::needed_for(name, self.inputs.zone, config) else {
            return Continue(());
        };
        let must_wait = match may_exist(name, config) {
            MayExist::Never => false,
            MayExist::Always => true,
            MayExist::Under(parent) => self.ask_about(&parent)?.is_some(),
            MayExist::UnderHeadless(service) => {
                (self.ask_about(&service)?).is_some_and(|served| may_be_headless(&service, &served))
            }
        };
        if must_wait {
            Break(Missing::List(list))
        } else {
            Continue(())
        }
    }

    /// The SRV answer of the cluster's DNS, or `None` for NXDOMAIN. A failure rules nothing out.
    /// A headless Service with no ready endpoint gets NXDOMAIN, and has no pod names here either.
    fn ask_about(&mut self, name: &Name) -> OrFetch<Option<Served>> {
        let served = self.ask_aside(name, Type::SRV)?;
        Continue((served.answer().rcode != Rcode::NXDOMAIN).then_some(served))
    }

    /// Asks the cluster's DNS, unrecorded: `explain` reports on the client's question alone.
    fn ask_aside(&mut self, name: &Name, qtype: Type) -> OrFetch<Served> {
        let recorder = self.inputs.recorder.take();
        let forwarded = self.fetch_question(&Question::new(name.clone(), qtype), Via::ClusterDns);
        self.inputs.recorder = recorder;
        Continue(forwarded?.served)
    }
}
