//! EndpointSlices.

use std::sync::Arc;

use bytes::Bytes;
use nodens_zone::{AddressType, BadObject, EndpointSpec, Object, Port, Slice};
use prost::{DecodeError, Message};
use serde::{Deserialize, Deserializer};

use super::schema::{BadManifest, Collection, Decoded, Schema};
use crate::proto::{self, CLUSTER_LABEL, IMPORT_LABEL, ObjectMeta, SERVICE_LABEL};
use crate::tree::Tree;

pub(super) const SCHEMA: Schema = Schema {
    collection: Collection {
        group: "discovery.k8s.io",
        version: "v1",
        plural: "endpointslices",
        is_custom: false,
        namespaced: true,
    },
    from_protobuf,
    from_manifest,
};

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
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

/// Its fields point into the input. As `String`s they would be most of an event's allocations.
#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Endpoint {
    #[prost(bytes = "bytes", repeated, tag = 1)]
    #[serde(deserialize_with = "strings")]
    addresses: Vec<Bytes>,
    #[prost(message, required, tag = 2)]
    conditions: Conditions,
    #[prost(bytes = "bytes", tag = 3)]
    #[serde(deserialize_with = "string")]
    hostname: Bytes,
    #[prost(message, required, tag = 4)]
    target_ref: Reference,
    #[prost(bytes = "bytes", tag = 6)]
    #[serde(deserialize_with = "string")]
    node_name: Bytes,
    #[prost(bytes = "bytes", tag = 7)]
    #[serde(deserialize_with = "string")]
    zone: Bytes,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Conditions {
    /// Absent means ready.
    #[prost(bool, optional, tag = 1)]
    ready: Option<bool>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    #[prost(bytes = "bytes", tag = 1)]
    #[serde(deserialize_with = "string")]
    kind: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    #[serde(deserialize_with = "string")]
    namespace: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    #[serde(deserialize_with = "string")]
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

fn from_manifest(manifest: &Tree) -> Result<Object, BadManifest> {
    let mut slice: EndpointSlice = serde_path_to_error::deserialize(manifest)?;
    // These hold names, whose letter case does not matter in a manifest.
    for label in &mut slice.metadata.labels {
        label.value.make_ascii_lowercase();
    }
    for endpoint in &mut slice.endpoints {
        endpoint.node_name = endpoint.node_name.to_ascii_lowercase().into();
    }
    Ok(convert(&slice)?)
}

fn string<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    String::deserialize(deserializer).map(Bytes::from)
}

fn strings<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Bytes>, D::Error> {
    let strings = Vec::<String>::deserialize(deserializer)?;
    Ok(strings.into_iter().map(Bytes::from).collect())
}

fn convert(slice: &EndpointSlice) -> Result<Object, BadObject> {
    let metadata = &slice.metadata;
    let mut converted = Slice::new(
        metadata.namespace_or_default(),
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
