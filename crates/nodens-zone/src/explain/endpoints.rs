//! Negative and unexpected answers that are caused by a Service's slices.

use super::cause::{Cause, is_near, list};
use crate::answer::dashed::{self, Dashed};
use crate::answer::endpoints::Endpoints;
use crate::inspect::goes_by;
use crate::model::label::{Label, Rank};
use crate::model::slice::Endpoint;
use crate::{PodNames, Slice};

fn unserved<'a: 'b, 'b>(all: Endpoints<'a, 'b>) -> impl Iterator<Item = Endpoint<'a>> + Clone {
    all.every()
        .filter(move |&endpoint| !all.service.serves(endpoint))
}

/// The slices in the Service's namespace that name no Service.
fn unlabelled<'a>(all: Endpoints<'a, '_>) -> impl Iterator<Item = &'a Slice> {
    let slices = all.zone.slices.values().map(|slice| &**slice);
    slices.filter(move |slice| {
        slice.owners() == [None, None] && slice.id.namespace() == all.service.id.namespace()
    })
}

fn not_ready<'a>(all: Endpoints<'_, '_>, endpoints: impl Iterator<Item = Endpoint<'a>>) -> Cause {
    let id = &all.service.id;
    Cause::new(
        "not-ready",
        format!("not ready in the Service {id}: {}", list(endpoints)),
        format!(
            "see why with `kubectl describe pods -n {}`\nif peers must find each other before they are ready, set publishNotReadyAddresses on the Service",
            id.namespace()
        ),
    )
}

fn missing_label<'a>(
    all: Endpoints<'_, '_>,
    slices: impl Iterator<Item = &'a Slice>,
) -> Option<Cause> {
    let id = &all.service.id;
    let slices = list(slices.map(|slice| slice.id.name().escape_debug()));
    (!slices.is_empty()).then(|| {
        Cause::new(
            "slice-without-label",
            format!("the EndpointSlice {slices} has no kubernetes.io/service-name label, so it does not belong to {id}"),
            format!("if it should: kubectl label endpointslice -n {} {slices} kubernetes.io/service-name={}", id.namespace(), id.name()),
        )
    })
}

pub(super) fn why_none_served(all: Endpoints<'_, '_>) -> Cause {
    let id = &all.service.id;
    if unserved(all).next().is_some() {
        return not_ready(all, unserved(all));
    }
    if id.is_import() {
        return Cause::new(
            "no-slices",
            format!("the ServiceImport {id} has no slice with an endpoint"),
            format!(
                "see whether a cluster exports it: kubectl get endpointslices -n {} -l multicluster.kubernetes.io/service-name={}",
                id.namespace(),
                id.name()
            ),
        );
    }
    if let Some(address) = all.members.first_fqdn(all.budget) {
        let why = format!("the FQDN endpoint of {id} is {address}, an IP address");
        return Cause::new(
            "external-name-is-address",
            why,
            "put it in a slice with addressType: IPv4",
        );
    }
    let selector = format!(
        "compare its selector with the pods' labels: kubectl describe service -n {} {}",
        id.namespace(),
        id.name()
    );
    let named_alike = unlabelled(all).filter(|slice| slice.id.name().starts_with(id.name()));
    match (missing_label(all, named_alike), all.slices().next()) {
        (Some(cause), _) => cause,
        (None, Some(_)) => Cause::new(
            "no-endpoints",
            format!("the slices of {id} are empty: no running pod matches it"),
            selector,
        ),
        (None, None) if all.service.has_selector => Cause::new(
            "no-slices",
            format!(
                "the Service {id} has a selector but no EndpointSlices yet: a cluster makes those from running pods, so manifests have none"
            ),
            "apply the manifests, and ask the cluster in place of --from\nif this is a cluster, check its kube-controller-manager",
        ),
        (None, None) => {
            let fix = missing_label(all, unlabelled(all)).map_or_else(
                || {
                    "give it a selector, or an EndpointSlice with the label kubernetes.io/service-name"
                        .to_owned()
                },
                |other| format!("{}\n{}", other.why, other.fix),
            );
            Cause::new(
                "no-slices",
                format!("the Service {id} has no EndpointSlices"),
                fix,
            )
        }
    }
}

pub(super) fn why_no_label(all: Endpoints<'_, '_>, label: &str) -> Cause {
    let id = &all.service.id;
    let meant = all.every().filter(|&endpoint| goes_by(endpoint, label));
    let Some(endpoint) = meant.clone().find(|&endpoint| all.service.serves(endpoint)) else {
        if meant.clone().next().is_some() {
            return not_ready(all, meant);
        }
        let holding = unlabelled(all).filter(|slice| {
            all.budget
                .meter(slice.endpoints())
                .any(|endpoint| goes_by(endpoint, label))
        });
        return missing_label(all, holding).unwrap_or_else(|| no_such_endpoint(all, label));
    };
    let instead = all
        .canonical_name(endpoint)
        .map(|name| format!("it resolves as {name}"))
        .unwrap_or_default();
    let by_address = dashed::parse(label.as_bytes()).is_some();
    if !by_address && !all.service.is_headless() {
        let why = format!(
            "{endpoint} is behind {id}, but pods have their names only under a headless Service"
        );
        Cause::new(
            "not-headless",
            why,
            format!("add a Service with clusterIP: None and the same selector\n{instead}"),
        )
    } else if !by_address && all.config.pod_names == PodNames::Off {
        Cause::new(
            "pod-names-off",
            format!("{endpoint} has no hostname, and pod names are turned off"),
            format!("set pod-names to canonical\n{instead}"),
        )
    } else {
        Cause::new(
            "no-such-label",
            format!(
                "{label} is not a label: a pod's name with a dot gives none, and an address has one spelling"
            ),
            instead,
        )
    }
}

fn no_such_endpoint(all: Endpoints<'_, '_>, label: &str) -> Cause {
    if all.every().next().is_none() {
        return why_none_served(all);
    }
    let served = all.every().filter(|&endpoint| all.service.serves(endpoint));
    let similar = served.clone().filter(|endpoint| {
        [endpoint.hostname(), endpoint.pod_label()]
            .into_iter()
            .flatten()
            .any(|known| is_near(label, known))
    });
    let names = |endpoints: &mut dyn Iterator<Item = Endpoint<'_>>| {
        list(endpoints.filter_map(|endpoint| all.canonical_name(endpoint)))
    };
    let fix = match (names(&mut similar.clone()), names(&mut served.clone())) {
        (similar, _) if !similar.is_empty() => format!("did you mean {similar}?"),
        (_, served) if !served.is_empty() => format!("it has {served}"),
        _ => format!("it has none that is ready, only {}", list(unserved(all))),
    };
    Cause::new(
        "no-such-endpoint",
        format!(
            "no endpoint of {} has the hostname, pod name or address {label}",
            all.service.id
        ),
        fix,
    )
}

/// A note on the endpoints that lose `label` to an endpoint of higher rank.
pub(super) fn outranked(all: Endpoints<'_, '_>, label: Label<'_>) -> Option<String> {
    let (Label::Hostname(text) | Label::PodName(text)) = label else {
        return None;
    };
    let lower = |endpoint: Endpoint<'_>| {
        let by_pod =
            all.service.is_headless() && endpoint.pod_label().map(str::as_bytes) == Some(text);
        by_pod
            || endpoint
                .address()
                .is_some_and(|address| Dashed::new(address).as_bytes() == text)
    };
    let losers = all.every().filter(|&endpoint| {
        all.service.serves(endpoint) && lower(endpoint) && !all.claims(endpoint, label)
    });
    let losers = list(losers.map(|loser| {
        format!(
            "{loser}, which is {}",
            all.canonical_name(loser)
                .map_or_else(|| "left with no name".to_owned(), |name| name.to_string())
        )
    }));
    let right = if label.rank() == Rank::Hostname {
        "hostname"
    } else {
        "pod name"
    };
    (!losers.is_empty()).then(|| {
        format!(
            "the label is taken by a higher rank: it is the {right} of {}, so it does not lead to {losers}",
            list(all.holders(label))
        )
    })
}

pub(super) fn left_out(all: Endpoints<'_, '_>) -> Option<String> {
    unserved(all).next().map(|_| {
        format!(
            "left out, because they are not ready: {}",
            list(unserved(all))
        )
    })
}

/// A note for a Service with no ready endpoint. Its name resolves, but connections fail, which
/// people often take for a DNS problem.
pub(super) fn nothing_behind(all: Endpoints<'_, '_>) -> Option<String> {
    all.live_slices().next().is_none().then(|| {
        format!(
            "connections will fail, since no endpoint is ready: {}",
            why_none_served(all).why
        )
    })
}
