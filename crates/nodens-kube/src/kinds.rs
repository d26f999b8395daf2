//! The kinds of object that make the zone. Each has a module with all that this crate knows of it:
//! where the API serves it, its protobuf message, its manifest's fields, and what it means.
//!
//! The watches and the file reader go by [`Kind::ALL`] and [`Schema::of`], and list no kinds of
//! their own. The test below asks for a new kind's rule in the chart's `ClusterRole`.

mod endpoint_slice;
mod namespace;
mod service;
mod service_import;

use bytes::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use nodens_zone::{BadObject, Kind, Object};
use prost::DecodeError;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde_json::Value;

pub(crate) use self::endpoint_slice::SERVICE_LABEL;
use crate::proto::{Annotation, Label, ObjectMeta, Port};

/// How to find and read one kind.
pub(crate) struct Schema {
    pub collection: Collection,
    pub from_protobuf: Decode<Object>,
    /// The keys that `from_manifest` needs, at any depth. The file reader drops all others.
    pub manifest_keys: &'static [&'static str],
    pub from_manifest: fn(&Value) -> Result<Object, BadManifest>,
}

impl Schema {
    pub(crate) fn of(kind: Kind) -> &'static Self {
        match kind {
            Kind::Namespace => &namespace::SCHEMA,
            Kind::Service => &service::SCHEMA,
            Kind::EndpointSlice => &endpoint_slice::SCHEMA,
            Kind::ServiceImport => &service_import::SCHEMA,
        }
    }
}

/// Where the API serves a kind.
#[derive(Clone, Copy)]
pub(crate) struct Collection {
    /// Empty for the core group.
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
    /// A custom resource is served as JSON alone, and only once its CRD is there.
    pub is_custom: bool,
}

pub(crate) type Decode<T> = fn(Bytes) -> Result<Decoded<T>, DecodeError>;

pub(crate) struct Decoded<T> {
    pub metadata: ObjectMeta,
    /// What it means, or why it means nothing.
    pub object: Result<T, BadObject>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadManifest {
    /// A field has the wrong type, or is missing.
    #[error(transparent)]
    Shape(#[from] serde_path_to_error::Error<serde_json::Error>),
    #[error(transparent)]
    Object(#[from] BadObject),
}

/// Reads a manifest as one of k8s-openapi's types.
fn typed<T: DeserializeOwned>(manifest: &Value) -> Result<T, BadManifest> {
    let fields = manifest.as_object().into_iter().flatten();
    // The kind is settled, and k8s-openapi would insist on its spelling.
    let fields = fields
        .map(|(key, value)| (key.as_str(), value))
        .filter(|(key, value)| !matches!(*key, "kind" | "apiVersion") && !value.is_null());
    let deserializer = MapDeserializer::<_, serde_json::Error>::new(fields);
    Ok(serde_path_to_error::deserialize(deserializer)?)
}

/// A manifest's metadata, with the API's defaults.
fn manifest_metadata(metadata: meta::ObjectMeta) -> ObjectMeta {
    let namespace = metadata.namespace.filter(|name| !name.is_empty());
    let label = |(key, value)| Label { key, value };
    let annotation = |(key, value): (String, String)| Annotation {
        key: key.into(),
        value: value.into(),
    };
    let annotations = metadata.annotations.into_iter().flatten();
    ObjectMeta {
        name: metadata.name.unwrap_or_default(),
        namespace: namespace.unwrap_or_else(|| "default".to_owned()),
        resource_version: String::new(),
        deletion_timestamp: None,
        labels: metadata.labels.into_iter().flatten().map(label).collect(),
        annotations: annotations.map(annotation).collect(),
    }
}

fn manifest_port(name: Option<String>, protocol: Option<String>, number: Option<i32>) -> Port {
    Port {
        name: name.unwrap_or_default(),
        protocol: protocol.unwrap_or_default(),
        number,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chart_grants_every_kind() {
        let rbac = include_str!("../../../manifests/chart/templates/rbac.yaml");
        let granted: Vec<_> = rbac
            .lines()
            .filter_map(|line| line.split_once("resources: ["))
            .flat_map(|(_, list)| list.split(|c: char| !c.is_ascii_alphabetic()))
            .collect();
        for kind in Kind::ALL {
            let plural = Schema::of(kind).collection.plural;
            assert!(granted.contains(&plural), "the ClusterRole lacks {plural}");
        }
    }
}
