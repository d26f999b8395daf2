//! The kinds that are watched: where each is, and how to read one.

use bytes::Bytes;
use nodens_zone::{BadObject, Id, Kind, Object};
use prost::{DecodeError, Message};

use crate::convert;
use crate::proto::{AnyObject, EndpointSlice, ObjectMeta, Service};

/// An object's metadata, and what it means or why it means nothing.
pub(crate) type Decoded<T> = (ObjectMeta, Result<T, BadObject>);

pub(crate) struct Resource<T> {
    pub plural: &'static str,
    /// Empty for the core group.
    pub group: &'static str,
    /// Unless it is watched in all of them.
    pub namespace: Option<String>,
    /// Part of a query string, with its final `&`.
    pub selector: String,
    pub decode: fn(Bytes) -> Result<Decoded<T>, DecodeError>,
}

impl<T> Resource<T> {
    pub(crate) fn path(&self, namespace: Option<&str>) -> String {
        let namespace = self
            .namespace
            .as_deref()
            .or(namespace)
            .filter(|_| self.plural != "namespaces");
        let scope = namespace
            .map(|name| format!("namespaces/{name}/"))
            .unwrap_or_default();
        match self.group {
            "" => format!("/api/v1/{scope}{}", self.plural),
            group => format!("/apis/{group}/v1/{scope}{}", self.plural),
        }
    }
}

impl Resource<Object> {
    pub(crate) fn slices_of(service: &Id) -> Self {
        Self {
            namespace: Some(service.namespace().to_owned()),
            selector: format!(
                "labelSelector=kubernetes.io%2Fservice-name%3D{}&",
                service.name()
            ),
            ..Self::of(Kind::EndpointSlice)
        }
    }

    pub(crate) fn of(kind: Kind) -> Self {
        let resource = |plural, group, decode| Self {
            plural,
            group,
            namespace: None,
            selector: String::new(),
            decode,
        };
        match kind {
            Kind::Namespace => resource("namespaces", "", |bytes| {
                let metadata = AnyObject::decode(bytes)?.metadata;
                let object = Object::namespace(&metadata.name);
                Ok((metadata, object))
            }),
            Kind::Service => resource("services", "", |bytes| {
                let service = Service::decode(bytes)?;
                let object = convert::service(&service);
                Ok((service.metadata, object))
            }),
            Kind::EndpointSlice => resource("endpointslices", "discovery.k8s.io", |bytes| {
                let slice = EndpointSlice::decode(bytes)?;
                let object = convert::slice(&slice);
                Ok((slice.metadata, object))
            }),
        }
    }
}
