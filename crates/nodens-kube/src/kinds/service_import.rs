//! ServiceImports, of the Multi-Cluster Services API.

use std::sync::Arc;

use bytes::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use nodens_zone::{BadObject, Object, Port, Service, ServiceKind, parse_address};
use prost::{DecodeError, Message as _};
use serde::Deserialize;
use serde_json::Value;

use super::{BadManifest, Collection, Decoded, Schema, manifest_metadata, typed};
use crate::proto::JsonObject;

pub(super) const SCHEMA: Schema = Schema {
    collection: Collection {
        group: "multicluster.x-k8s.io",
        version: "v1alpha1",
        plural: "serviceimports",
        namespaced: true,
        is_custom: true,
    },
    from_protobuf,
    manifest_keys: &["labels", "spec", "type", "ips", "ports", "port", "protocol"],
    from_manifest,
};

#[derive(Deserialize)]
struct ServiceImport {
    metadata: meta::ObjectMeta,
    spec: Option<Spec>,
}

#[derive(Default, Deserialize)]
struct Spec {
    r#type: Option<String>,
    ips: Option<Vec<String>>,
    ports: Option<Vec<ImportPort>>,
}

#[derive(Deserialize)]
struct ImportPort {
    name: Option<String>,
    protocol: Option<String>,
    port: i32,
}

fn from_protobuf(bytes: Bytes) -> Result<Decoded<Object>, DecodeError> {
    let JsonObject { metadata, json } = JsonObject::decode(bytes)?;
    let object = serde_json::from_str(&json)
        .map_err(|error| BadObject::value("the object, with", error, "a ServiceImport"))
        .and_then(convert);
    Ok(Decoded { metadata, object })
}

fn from_manifest(manifest: &Value) -> Result<Object, BadManifest> {
    Ok(convert(typed(manifest)?)?)
}

fn convert(import: ServiceImport) -> Result<Object, BadObject> {
    let metadata = manifest_metadata(import.metadata);
    let spec = import.spec.unwrap_or_default();
    let address = |text: &String| {
        parse_address(text).ok_or_else(|| BadObject::value("ips", text, "an address"))
    };
    let r#type = spec.r#type.unwrap_or_default();
    let kind = match r#type.to_ascii_lowercase().as_str() {
        "headless" => ServiceKind::Headless,
        "clustersetip" | "" => {
            let addresses = spec.ips.iter().flatten().map(address);
            ServiceKind::ClusterIp(addresses.collect::<Result<_, _>>()?)
        }
        _ => return Err(BadObject::value("type", r#type, "ClusterSetIP or Headless")),
    };
    let ports = spec.ports.into_iter().flatten().map(|port| {
        let name = port.name.unwrap_or_default();
        Port::new(&name, &port.protocol.unwrap_or_default(), port.port)
    });
    let ports = ports.collect::<Result<_, _>>()?;
    let service = Service::new(&metadata.namespace, &metadata.name, kind, ports, false)?;
    let import = service.with_labels(metadata.label_set()).imported();
    Ok(Object::Service(Arc::new(import)))
}
