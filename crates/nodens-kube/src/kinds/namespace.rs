//! Namespaces. Only the name matters.

use bytes::Bytes;
use k8s_openapi::api::core::v1 as core;
use nodens_zone::Object;
use prost::{DecodeError, Message as _};
use serde_json::Value;

use super::{BadManifest, Collection, Decoded, Schema, typed};
use crate::proto::AnyObject;

pub(super) const SCHEMA: Schema = Schema {
    collection: Collection {
        group: "",
        plural: "namespaces",
        namespaced: false,
    },
    from_protobuf,
    manifest_keys: &[],
    from_manifest,
};

fn from_protobuf(bytes: Bytes) -> Result<Decoded<Object>, DecodeError> {
    let metadata = AnyObject::decode(bytes)?.metadata;
    let object = Object::namespace(&metadata.name);
    Ok(Decoded { metadata, object })
}

fn from_manifest(manifest: &Value) -> Result<Object, BadManifest> {
    let namespace: core::Namespace = typed(manifest)?;
    let name = namespace.metadata.name.unwrap_or_default();
    Ok(Object::namespace(&name)?)
}
