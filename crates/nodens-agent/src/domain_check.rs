//! Whether the cluster's DNS agrees on the cluster domain. With the wrong one, this agent would
//! send every cluster name to an outside resolver.

use std::sync::Arc;

use nodens_cache::Via;
use nodens_config::service_address_from_env;
use nodens_forward::{Caller, Forwarder};
use nodens_wire::{Name, Question, Rcode, Type};

#[derive(Clone, Default)]
pub(crate) enum DomainCheck {
    /// A cluster DNS that is down proves nothing, and must not keep this agent from taking its place.
    #[default]
    Unchecked,
    Agreed,
    Denied(String),
}

/// `None` if the cluster's DNS gave no evidence either way.
pub(crate) async fn check(
    forwarder: &Arc<Forwarder>,
    domain: &Name,
    is_synced: bool,
) -> Option<DomainCheck> {
    let front = ["kubernetes", "default", "svc"].map(str::as_bytes);
    let name = domain.child(front)?;
    let ask = async |name, qtype| {
        forwarder
            .resolve(
                &Question::new(name, qtype),
                Via::ClusterDns,
                Caller::default(),
            )
            .await
    };
    // The API server's own PTR names the real domain.
    let real = async {
        let reverse = Name::reverse(service_address_from_env("kubernetes")?);
        let served = ask(reverse.clone(), Type::PTR).await;
        let (_, record) = served
            .records(&reverse)
            .find(|(_, record)| record.rtype == Type::PTR)?;
        let target =
            Name::from_wire(record.rdata).filter(|target| target.labels().take(3).eq(front))?;
        Name::from_wire(target.suffixes().nth(3)?).filter(|real| real != domain)
    };
    let (forward, real) = tokio::join!(ask(name.clone(), Type::A), real);
    let remedy = match (forward.answer().rcode, real) {
        (Rcode::NOERROR, _) => return Some(DomainCheck::Agreed),
        (_, Some(real)) => real.to_string(),
        // A Corefile may hide that Service, but not the record of the zone's own version.
        (Rcode::NXDOMAIN, None) => {
            let version = ask(domain.child([&b"dns-version"[..]])?, Type::TXT).await;
            match version.answer().rcode {
                Rcode::NOERROR => return Some(DomainCheck::Agreed),
                Rcode::NXDOMAIN => "the kubelet's clusterDomain".to_owned(),
                _ => return None,
            }
        }
        // An `acl` may refuse the node, and then there will never be evidence.
        (Rcode::REFUSED, None) => return is_synced.then_some(DomainCheck::Agreed),
        _ => return None,
    };
    Some(DomainCheck::Denied(format!(
        "the cluster's DNS does not know {name}, so the cluster domain is wrong; set cluster-domain to {remedy}"
    )))
}
