//! Services.

use std::sync::Arc;

use bytes::Bytes;
use k8s_openapi::api::core::v1 as core;
use nodens_zone::{BadObject, Object, Port, ServiceKind, TrafficDistribution, parse_address};
use prost::{DecodeError, Message};
use serde_json::Value;

use super::{BadManifest, Collection, Decoded, Schema, manifest_metadata, manifest_port, typed};
use crate::proto::{self, ObjectMeta};

pub(super) const SCHEMA: Schema = Schema {
    collection: Collection {
        group: "",
        version: "v1",
        plural: "services",
        is_custom: false,
        namespaced: true,
    },
    from_protobuf,
    manifest_keys: &[
        "spec",
        "type",
        "clusterIP",
        "clusterIPs",
        "externalName",
        "publishNotReadyAddresses",
        "selector",
        "ports",
        "port",
        "protocol",
        "labels",
        "annotations",
        DISTRIBUTION_ANNOTATION,
        "trafficDistribution",
        "externalIPs",
        "status",
        "loadBalancer",
        "ingress",
        "ip",
        "hostname",
    ],
    from_manifest,
};

/// In place of `spec.trafficDistribution`, which it beats.
const DISTRIBUTION_ANNOTATION: &str = "nodens/traffic-distribution";

/// The types that have a cluster IP, unless they are headless.
const TYPES_WITH_ADDRESSES: [&str; 4] = ["", "ClusterIP", "NodePort", "LoadBalancer"];

#[derive(Message)]
struct Service {
    #[prost(message, required, tag = 1)]
    metadata: ObjectMeta,
    #[prost(message, required, tag = 2)]
    spec: ServiceSpec,
    #[prost(message, required, tag = 3)]
    status: ServiceStatus,
}

#[derive(Message)]
struct ServiceSpec {
    #[prost(message, repeated, tag = 1)]
    ports: Vec<proto::Port>,
    /// Only whether there is one counts, so its entries are not decoded.
    #[prost(bytes = "bytes", repeated, tag = 2)]
    selector: Vec<Bytes>,
    #[prost(string, tag = 3)]
    cluster_ip: String,
    #[prost(string, tag = 4)]
    r#type: String,
    #[prost(string, repeated, tag = 5)]
    external_ips: Vec<String>,
    #[prost(string, tag = 10)]
    external_name: String,
    #[prost(bool, tag = 13)]
    publish_not_ready_addresses: bool,
    #[prost(string, repeated, tag = 18)]
    cluster_ips: Vec<String>,
    #[prost(string, tag = 23)]
    traffic_distribution: String,
}

#[derive(Message)]
struct ServiceStatus {
    #[prost(message, required, tag = 1)]
    load_balancer: LoadBalancerStatus,
}

#[derive(Message)]
struct LoadBalancerStatus {
    #[prost(message, repeated, tag = 1)]
    ingress: Vec<Ingress>,
}

#[derive(Message)]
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

fn from_manifest(manifest: &Value) -> Result<Object, BadManifest> {
    let manifest: core::Service = typed(manifest)?;
    let spec = manifest.spec.unwrap_or_default();
    let ports = spec.ports.into_iter().flatten();
    let ports = ports.map(|port| manifest_port(port.name, port.protocol, Some(port.port)));
    let load_balancer = manifest.status.and_then(|status| status.load_balancer);
    let ingress = load_balancer.and_then(|status| status.ingress);
    let ingress = ingress.into_iter().flatten().map(|one| Ingress {
        ip: one.ip.unwrap_or_default(),
        hostname: one.hostname.unwrap_or_default(),
    });
    let service = Service {
        metadata: manifest_metadata(manifest.metadata),
        spec: ServiceSpec {
            ports: ports.collect(),
            selector: vec![Bytes::new(); spec.selector.map_or(0, |labels| labels.len())],
            cluster_ip: spec.cluster_ip.unwrap_or_default(),
            cluster_ips: spec.cluster_ips.unwrap_or_default(),
            r#type: spec.type_.unwrap_or_default(),
            external_name: spec.external_name.unwrap_or_default(),
            publish_not_ready_addresses: spec.publish_not_ready_addresses.unwrap_or_default(),
            external_ips: spec.external_ips.unwrap_or_default(),
            traffic_distribution: spec.traffic_distribution.unwrap_or_default(),
        },
        status: ServiceStatus {
            load_balancer: LoadBalancerStatus {
                ingress: ingress.collect(),
            },
        },
    };
    Ok(convert(&service)?)
}

fn convert(
    Service {
        metadata,
        spec,
        status,
    }: &Service,
) -> Result<Object, BadObject> {
    // A fault in these must not cost the Service its name in the cluster.
    let ingress = status.load_balancer.ingress.iter();
    let addresses = (spec.external_ips.iter()).chain(ingress.clone().map(|one| &one.ip));
    let addresses = addresses.filter_map(|text| parse_address(text)).collect();
    let hostname = ingress.clone().find_map(|one| one.hostname.parse().ok());
    let kind = service_kind(spec)?;
    let ports = spec
        .ports
        .iter()
        .map(|port| Port::new(&port.name, &port.protocol, port.number.unwrap_or(0)))
        .collect::<Result<_, _>>()?;
    let service = nodens_zone::Service::new(
        &metadata.namespace,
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

/// A value that is not known means none, as to kube-proxy.
fn distribution(metadata: &ObjectMeta, spec: &ServiceSpec) -> Option<TrafficDistribution> {
    let mut annotations = metadata.annotations.iter();
    let annotation = annotations.find(|one| one.key == DISTRIBUTION_ANNOTATION);
    let text = annotation.map_or(spec.traffic_distribution.as_bytes(), |one| &one.value);
    let known = [
        ("PreferClose", TrafficDistribution::PreferSameZone),
        ("PreferSameZone", TrafficDistribution::PreferSameZone),
        ("PreferSameNode", TrafficDistribution::PreferSameNode),
    ];
    let mut known = known.into_iter();
    known.find_map(|(name, wish)| text.eq_ignore_ascii_case(name.as_bytes()).then_some(wish))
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
