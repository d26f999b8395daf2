//! Namespaces. Only the name and the labels matter.

use bytes::Bytes;
use k8s_openapi::api::core::v1 as core;
use nodens_zone::Object;
use prost::{DecodeError, Message as _};
use serde_json::Value;

use super::{BadManifest, Collection, Decoded, Schema, manifest_metadata, typed};
use crate::proto::AnyObject;

pub(super) const SCHEMA: Schema = Schema {
    collection: Collection {
        group: "",
        version: "v1",
        plural: "namespaces",
        is_custom: false,
        namespaced: false,
    },
    from_protobuf,
    manifest_keys: &["labels"],
    from_manifest,
};

fn from_protobuf(bytes: Bytes) -> Result<Decoded<Object>, DecodeError> {
    let metadata = AnyObject::decode(bytes)?.metadata;
    let object = Object::namespace(&metadata.name, metadata.label_set());
    Ok(Decoded { metadata, object })
}

fn from_manifest(manifest: &Value) -> Result<Object, BadManifest> {
    let namespace: core::Namespace = typed(manifest)?;
    let metadata = manifest_metadata(namespace.metadata);
    Ok(Object::namespace(&metadata.name, metadata.label_set())?)
}
