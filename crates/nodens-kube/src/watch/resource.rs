//! What one watcher follows, and the URLs that ask for it.

use std::time::Duration;

use nodens_zone::{Id, Kind, Object};

use super::state::{Freshness, Request};
use crate::kinds::{self, Collection, Decode};
use crate::proto::SERVICE_LABEL;

// Labels, as they stand in a URL.
const HEADLESS: &str = "service.kubernetes.io%2Fheadless";
const MANAGED_BY: &str = "endpointslice.kubernetes.io%2Fmanaged-by";
const CONTROLLER: &str = "endpointslice-controller.k8s.io";

pub(crate) struct Resource<T> {
    /// In metrics and the log.
    pub name: &'static str,
    pub collection: Collection,
    /// `None` to watch all namespaces.
    pub namespace: Option<String>,
    /// A parameter of the query string.
    pub selector: Option<String>,
    pub decode: Decode<T>,
}

impl Resource<Object> {
    pub(crate) fn of(kind: Kind) -> Self {
        let schema = kinds::schema(kind);
        Self {
            name: schema.collection.plural,
            collection: schema.collection,
            namespace: None,
            selector: None,
            decode: schema.from_protobuf,
        }
    }

    pub(crate) fn headless_slices() -> Self {
        Self {
            selector: Some(format!("labelSelector={HEADLESS}")),
            ..Self::of(Kind::EndpointSlice)
        }
    }

    /// The slices that lack the headless label and that Kubernetes' own controller does not manage.
    /// A headless Service may have these too, since a hand-written slice need not have the label.
    pub(crate) fn unmanaged_slices() -> Self {
        Self {
            name: "unmanaged-endpointslices",
            selector: Some(format!(
                "labelSelector=%21{HEADLESS},{MANAGED_BY}%21%3D{CONTROLLER}"
            )),
            ..Self::of(Kind::EndpointSlice)
        }
    }

    pub(crate) fn slices_of(service: &Id) -> Self {
        let label = SERVICE_LABEL.replace('/', "%2F");
        Self {
            namespace: Some(service.namespace().to_owned()),
            selector: Some(format!("labelSelector={label}%3D{}", service.name())),
            ..Self::of(Kind::EndpointSlice)
        }
    }
}

impl<T> Resource<T> {
    /// The path and query of `request`. `version` is the last that was seen.
    pub(crate) fn url(&self, request: Request, version: &str) -> String {
        let not_older = || format!("resourceVersion={version}&resourceVersionMatch=NotOlderThan");
        match request {
            Request::List(Freshness::Any) => self.selected("resourceVersion=0"),
            Request::List(Freshness::NotOlder) => self.selected(&not_older()),
            Request::List(Freshness::Latest) => self.selected(""),
            Request::CheckVersion => format!("{}&{}", self.empty_list(), not_older()),
            Request::CheckStore => self.empty_list(),
            Request::Watch { term } => self.selected(&watch_query(version, term)),
        }
    }

    /// The list is empty, since no object is named `-`. It names a namespace, so that the chart's
    /// FlowSchema does not queue it behind the full lists.
    fn empty_list(&self) -> String {
        let path = self.path(self.namespace.as_deref().or(Some("default")));
        format!("{path}?fieldSelector=metadata.name%3D-")
    }

    fn selected(&self, query: &str) -> String {
        let path = self.path(self.namespace.as_deref());
        match &self.selector {
            Some(selector) => format!("{path}?{selector}&{query}"),
            None => format!("{path}?{query}"),
        }
    }

    fn path(&self, namespace: Option<&str>) -> String {
        let Collection {
            group,
            version,
            plural,
            namespaced,
            ..
        } = self.collection;
        let root = match group {
            "" => format!("/api/{version}"),
            group => format!("/apis/{group}/{version}"),
        };
        match namespace {
            Some(namespace) if namespaced => format!("{root}/namespaces/{namespace}/{plural}"),
            _ => format!("{root}/{plural}"),
        }
    }
}

fn watch_query(version: &str, term: Duration) -> String {
    let seconds = term.as_secs();
    format!(
        "watch=true&allowWatchBookmarks=true&resourceVersion={version}&timeoutSeconds={seconds}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_goes_to_one_namespace_where_the_kind_has_any() {
        let cases = [
            (Resource::of(Kind::Namespace), "/api/v1/namespaces"),
            (
                Resource::of(Kind::Service),
                "/api/v1/namespaces/default/services",
            ),
            (
                Resource::slices_of(&Id::new("kube-system", "dns")),
                "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices",
            ),
        ];
        let query =
            "fieldSelector=metadata.name%3D-&resourceVersion=7&resourceVersionMatch=NotOlderThan";
        for (resource, path) in cases {
            assert_eq!(
                resource.url(Request::CheckVersion, "7"),
                format!("{path}?{query}")
            );
        }
    }

    #[test]
    fn one_services_slices_are_selected_by_their_label() {
        let slices = Resource::slices_of(&Id::new("kube-system", "dns"));
        let term = Duration::from_secs(50);
        assert_eq!(
            slices.url(Request::Watch { term }, "7"),
            "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices\
             ?labelSelector=kubernetes.io%2Fservice-name%3Ddns\
             &watch=true&allowWatchBookmarks=true&resourceVersion=7&timeoutSeconds=50"
        );
    }
}
