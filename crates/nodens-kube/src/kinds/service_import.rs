//! ServiceImports, of the Multi-Cluster Services API.

use std::sync::Arc;

use bytes::Bytes;
use nodens_zone::{BadObject, Object, Port, Service, ServiceKind, parse_address};
use prost::{DecodeError, Message as _};
use serde::Deserialize;

use super::schema::{BadManifest, Collection, Decoded, Schema};
use crate::proto::{self, JsonObject, ObjectMeta};
use crate::tree::Tree;

pub(super) const SCHEMA: Schema = Schema {
    collection: Collection {
        group: "multicluster.x-k8s.io",
        version: "v1alpha1",
        plural: "serviceimports",
        namespaced: true,
        is_custom: true,
    },
    from_protobuf,
    from_manifest,
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceImport {
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    r#type: String,
    ips: Vec<String>,
    ports: Vec<proto::Port>,
}

fn from_protobuf(bytes: Bytes) -> Result<Decoded<Object>, DecodeError> {
    let JsonObject { metadata, json } = JsonObject::decode(bytes)?;
    let object = serde_json::from_str(&json)
        .and_then(|tree: Tree| ServiceImport::deserialize(&tree))
        .map_err(|error| BadObject::value("the object, with", error, "a ServiceImport"))
        .and_then(convert);
    Ok(Decoded { metadata, object })
}

fn from_manifest(manifest: &Tree) -> Result<Object, BadManifest> {
    Ok(convert(serde_path_to_error::deserialize(manifest)?)?)
}

fn convert(ServiceImport { metadata, spec }: ServiceImport) -> Result<Object, BadObject> {
    let address = |text: &String| {
        parse_address(text).ok_or_else(|| BadObject::value("ips", text, "an address"))
    };
    let kind = match spec.r#type.to_ascii_lowercase().as_str() {
        "headless" => ServiceKind::Headless,
        "clustersetip" | "" => {
            let addresses = spec.ips.iter().map(address);
            ServiceKind::ClusterIp(addresses.collect::<Result<_, _>>()?)
        }
        _ => {
            return Err(BadObject::value(
                "type",
                spec.r#type,
                "ClusterSetIP or Headless",
            ));
        }
    };
    let ports = spec.ports.iter();
    let ports = ports.map(|port| Port::new(&port.name, &port.protocol, port.number.unwrap_or(0)));
    let ports = ports.collect::<Result<_, _>>()?;
    let service = Service::new(
        metadata.namespace_or_default(),
        &metadata.name,
        kind,
        ports,
        false,
    )?;
    let import = service.with_labels(metadata.label_set()).imported();
    Ok(Object::Service(Arc::new(import)))
}
