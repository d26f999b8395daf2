//! EndpointSlices.

use std::sync::Arc;

use bytes::Bytes;
use k8s_openapi::api::discovery::v1 as discovery;
use nodens_zone::{AddressType, BadObject, EndpointSpec, Object, Port, Slice};
use prost::{DecodeError, Message};
use serde_json::Value;

use super::{BadManifest, Collection, Decoded, Schema, manifest_metadata, manifest_port, typed};
use crate::proto::{self, ObjectMeta};

pub(super) const SCHEMA: Schema = Schema {
    collection: Collection {
        group: "discovery.k8s.io",
        version: "v1",
        plural: "endpointslices",
        is_custom: false,
        namespaced: true,
    },
    from_protobuf,
    manifest_keys: &[
        "labels",
        SERVICE_LABEL,
        IMPORT_LABEL,
        CLUSTER_LABEL,
        "addressType",
        "ports",
        "port",
        "protocol",
        "endpoints",
        "addresses",
        "hostname",
        "conditions",
        "ready",
        "targetRef",
        "nodeName",
        "zone",
    ],
    from_manifest,
};

/// Names the Service that a slice belongs to.
pub(crate) const SERVICE_LABEL: &str = "kubernetes.io/service-name";
/// The same for a ServiceImport, and the cluster that the endpoints are in.
const IMPORT_LABEL: &str = "multicluster.kubernetes.io/service-name";
const CLUSTER_LABEL: &str = "multicluster.kubernetes.io/source-cluster";

#[derive(Message)]
struct EndpointSlice {
    #[prost(message, required, tag = 1)]
    metadata: ObjectMeta,
    #[prost(message, repeated, tag = 2)]
    endpoints: Vec<Endpoint>,
    #[prost(message, repeated, tag = 3)]
    ports: Vec<proto::Port>,
    #[prost(string, tag = 4)]
    address_type: String,
}

/// Its texts are views of the input. As `String`s they would be most of an event's allocations.
#[derive(Message)]
struct Endpoint {
    #[prost(bytes = "bytes", repeated, tag = 1)]
    addresses: Vec<Bytes>,
    #[prost(message, required, tag = 2)]
    conditions: Conditions,
    #[prost(bytes = "bytes", tag = 3)]
    hostname: Bytes,
    #[prost(message, required, tag = 4)]
    target_ref: Reference,
    #[prost(bytes = "bytes", tag = 6)]
    node_name: Bytes,
    #[prost(bytes = "bytes", tag = 7)]
    zone: Bytes,
}

#[derive(Message)]
struct Conditions {
    /// Absent means ready.
    #[prost(bool, optional, tag = 1)]
    ready: Option<bool>,
}

#[derive(Message)]
struct Reference {
    #[prost(bytes = "bytes", tag = 1)]
    kind: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    namespace: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    name: Bytes,
}

fn from_protobuf(bytes: Bytes) -> Result<Decoded<Object>, DecodeError> {
    let slice = EndpointSlice::decode(bytes)?;
    let object = convert(&slice);
    Ok(Decoded {
        metadata: slice.metadata,
        object,
    })
}

fn from_manifest(manifest: &Value) -> Result<Object, BadManifest> {
    let manifest: discovery::EndpointSlice = typed(manifest)?;
    let endpoints = manifest.endpoints.into_iter().map(manifest_endpoint);
    let ports = manifest.ports.into_iter().flatten();
    let ports = ports.map(|port| manifest_port(port.name, port.protocol, port.port));
    let mut metadata = manifest_metadata(manifest.metadata);
    // The labels that are read hold names, whose letter case does not matter in a manifest.
    for label in &mut metadata.labels {
        label.value.make_ascii_lowercase();
    }
    let slice = EndpointSlice {
        metadata,
        endpoints: endpoints.collect(),
        ports: ports.collect(),
        address_type: manifest.address_type,
    };
    Ok(convert(&slice)?)
}

fn manifest_endpoint(endpoint: discovery::Endpoint) -> Endpoint {
    let target = endpoint.target_ref.unwrap_or_default();
    Endpoint {
        addresses: endpoint.addresses.into_iter().map(Into::into).collect(),
        conditions: Conditions {
            ready: endpoint.conditions.and_then(|conditions| conditions.ready),
        },
        hostname: endpoint.hostname.unwrap_or_default().into(),
        target_ref: Reference {
            kind: target.kind.unwrap_or_default().into(),
            namespace: target.namespace.unwrap_or_default().into(),
            name: target.name.unwrap_or_default().into(),
        },
        node_name: (endpoint.node_name.unwrap_or_default().to_ascii_lowercase()).into(),
        zone: endpoint.zone.unwrap_or_default().into(),
    }
}

fn convert(slice: &EndpointSlice) -> Result<Object, BadObject> {
    let metadata = &slice.metadata;
    let mut converted = Slice::new(
        &metadata.namespace,
        &metadata.name,
        metadata.label(SERVICE_LABEL),
        address_type(&slice.address_type)?,
        numbered_ports(&slice.ports)?,
        slice.endpoints.iter().flat_map(addresses),
    )?;
    if let Some(import) = metadata.label(IMPORT_LABEL) {
        let cluster = metadata.label(CLUSTER_LABEL).unwrap_or_default();
        converted = converted.with_import(import, cluster);
    }
    Ok(Object::Slice(Arc::new(converted)))
}

fn address_type(text: &str) -> Result<AddressType, BadObject> {
    let known = [
        ("IPv4", AddressType::Ipv4),
        ("IPv6", AddressType::Ipv6),
        ("FQDN", AddressType::Fqdn),
    ];
    known
        .into_iter()
        .find_map(|(name, address_type)| name.eq_ignore_ascii_case(text).then_some(address_type))
        .ok_or_else(|| BadObject::value("addressType", text, "IPv4, IPv6 or FQDN"))
}

/// The API does not check a slice's port numbers, and a port without one means "all".
fn numbered_ports(ports: &[proto::Port]) -> Result<Vec<Port>, BadObject> {
    let numbered = |port: &proto::Port| {
        let number = port.number.filter(|number| (1..=0xffff).contains(number))?;
        Some(Port::new(&port.name, &port.protocol, number))
    };
    ports.iter().filter_map(numbered).collect()
}

fn addresses(endpoint: &Endpoint) -> impl Iterator<Item = EndpointSpec<'_>> + Clone {
    let target = &endpoint.target_ref;
    let pod = target.kind.eq_ignore_ascii_case(b"Pod").then_some(target);
    endpoint.addresses.iter().map(move |address| EndpointSpec {
        address: text(address),
        hostname: text(&endpoint.hostname),
        pod: pod.map_or("", |pod| text(&pod.name)),
        pod_namespace: pod.map_or("", |pod| text(&pod.namespace)),
        ready: endpoint.conditions.ready.unwrap_or(true),
        zone: text(&endpoint.zone),
        node: text(&endpoint.node_name),
    })
}

/// What is not UTF-8 becomes a text that no name or address can be.
fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or("\u{fffd}")
}
