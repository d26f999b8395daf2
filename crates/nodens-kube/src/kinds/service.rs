//! Services.

use std::sync::Arc;

use bytes::Bytes;
use nodens_zone::{BadObject, Object, Port, ServiceKind, TrafficDistribution, parse_address};
use prost::{DecodeError, Message};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::schema::{BadManifest, Collection, Decoded, Schema};
use crate::proto::{self, DISTRIBUTION_ANNOTATION, ObjectMeta};
use crate::tree::Tree;

pub(super) const SCHEMA: Schema = Schema {
    collection: Collection {
        group: "",
        version: "v1",
        plural: "services",
        is_custom: false,
        namespaced: true,
    },
    from_protobuf,
    from_manifest,
};

/// The types that have a cluster IP, unless they are headless.
const TYPES_WITH_ADDRESSES: [&str; 4] = ["", "ClusterIP", "NodePort", "LoadBalancer"];

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Service {
    #[prost(message, required, tag = 1)]
    metadata: ObjectMeta,
    #[prost(message, required, tag = 2)]
    spec: ServiceSpec,
    #[prost(message, required, tag = 3)]
    status: ServiceStatus,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceSpec {
    #[prost(message, repeated, tag = 1)]
    ports: Vec<proto::Port>,
    /// Only whether there is one counts, so its entries are not decoded.
    #[prost(bytes = "bytes", repeated, tag = 2)]
    #[serde(deserialize_with = "selector")]
    selector: Vec<Bytes>,
    #[prost(string, tag = 3)]
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    #[prost(string, tag = 4)]
    r#type: String,
    #[prost(string, repeated, tag = 5)]
    #[serde(rename = "externalIPs")]
    external_ips: Vec<String>,
    #[prost(string, tag = 10)]
    external_name: String,
    #[prost(bool, tag = 13)]
    publish_not_ready_addresses: bool,
    #[prost(string, repeated, tag = 18)]
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<String>,
    #[prost(string, tag = 23)]
    traffic_distribution: String,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceStatus {
    #[prost(message, required, tag = 1)]
    load_balancer: LoadBalancerStatus,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LoadBalancerStatus {
    #[prost(message, repeated, tag = 1)]
    ingress: Vec<Ingress>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ingress {
    #[prost(string, tag = 1)]
    ip: String,
    #[prost(string, tag = 2)]
    hostname: String,
}

fn from_protobuf(bytes: Bytes) -> Result<Decoded<Object>, DecodeError> {
    let service = Service::decode(bytes)?;
    let object = convert(&service);
    Ok(Decoded {
        metadata: service.metadata,
        object,
    })
}

fn from_manifest(manifest: &Tree) -> Result<Object, BadManifest> {
    Ok(convert(&serde_path_to_error::deserialize(manifest)?)?)
}

/// Reads a manifest's selector, as one empty entry for each of its keys.
fn selector<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Bytes>, D::Error> {
    let selector = Value::deserialize(deserializer)?;
    Ok(vec![Bytes::new(); selector.as_object().map_or(0, Map::len)])
}

fn convert(
    Service {
        metadata,
        spec,
        status,
    }: &Service,
) -> Result<Object, BadObject> {
    // A bad external address is skipped, so that the Service keeps its name in the cluster.
    let ingress = status.load_balancer.ingress.iter();
    let addresses = (spec.external_ips.iter()).chain(ingress.clone().map(|entry| &entry.ip));
    let addresses = addresses.filter_map(|text| parse_address(text)).collect();
    let hostname = ingress
        .clone()
        .find_map(|entry| entry.hostname.parse().ok());
    let kind = service_kind(spec)?;
    let ports = spec
        .ports
        .iter()
        .map(|port| Port::new(&port.name, &port.protocol, port.number.unwrap_or(0)))
        .collect::<Result<_, _>>()?;
    let service = nodens_zone::Service::new(
        metadata.namespace_or_default(),
        &metadata.name,
        kind,
        ports,
        spec.publish_not_ready_addresses,
    )?
    .with_selector(!spec.selector.is_empty())
    .with_labels(metadata.label_set())
    .with_distribution(distribution(metadata, spec))
    .with_external(addresses, hostname);
    Ok(Object::Service(Arc::new(service)))
}

/// An unknown value means no preference, as it does to kube-proxy.
fn distribution(metadata: &ObjectMeta, spec: &ServiceSpec) -> Option<TrafficDistribution> {
    let mut annotations = metadata.annotations.iter();
    let annotation = annotations.find(|entry| entry.key == DISTRIBUTION_ANNOTATION);
    let text = annotation.map_or(spec.traffic_distribution.as_bytes(), |entry| &entry.value);
    let known = [
        ("PreferClose", TrafficDistribution::PreferSameZone),
        ("PreferSameZone", TrafficDistribution::PreferSameZone),
        ("PreferSameNode", TrafficDistribution::PreferSameNode),
    ];
    let mut known = known.into_iter();
    known.find_map(|(name, value)| text.eq_ignore_ascii_case(name.as_bytes()).then_some(value))
}

fn service_kind(spec: &ServiceSpec) -> Result<ServiceKind, BadObject> {
    let addresses = cluster_ips(spec)?;
    let has_type = |name: &str| spec.r#type.eq_ignore_ascii_case(name);
    if has_type("ExternalName") {
        let target = spec.external_name.parse()?;
        return Ok(ServiceKind::ExternalName(Box::new(target)));
    }
    if !TYPES_WITH_ADDRESSES.into_iter().any(has_type) {
        let expected = "ClusterIP, NodePort, LoadBalancer or ExternalName";
        return Err(BadObject::value("type", &spec.r#type, expected));
    }
    if addresses
        .iter()
        .any(|text| text.eq_ignore_ascii_case("None"))
    {
        return Ok(ServiceKind::Headless);
    }
    let parse = |text: &String| {
        parse_address(text).ok_or_else(|| BadObject::value("clusterIP", text, "an address or None"))
    };
    let addresses = addresses.iter().map(parse).collect::<Result<_, _>>()?;
    Ok(ServiceKind::ClusterIp(addresses))
}

/// `clusterIP` and `clusterIPs` as one list. A manifest may give either alone.
fn cluster_ips(spec: &ServiceSpec) -> Result<&[String], BadObject> {
    let primary = &spec.cluster_ip;
    if primary.is_empty() {
        return Ok(&spec.cluster_ips);
    }
    match spec.cluster_ips.first() {
        None => Ok(std::slice::from_ref(primary)),
        Some(first) if first.eq_ignore_ascii_case(primary) => Ok(&spec.cluster_ips),
        Some(_) => Err(BadObject::value(
            "clusterIP",
            primary,
            "the first of clusterIPs",
        )),
    }
}
