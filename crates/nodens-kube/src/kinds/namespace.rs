//! Namespaces. Only the name and the labels matter.

use bytes::Bytes;
use nodens_zone::Object;
use prost::{DecodeError, Message as _};

use super::schema::{BadManifest, Collection, Decoded, Schema};
use crate::proto::AnyObject;
use crate::tree::Tree;

pub(super) const SCHEMA: Schema = Schema {
    collection: Collection {
        group: "",
        version: "v1",
        plural: "namespaces",
        is_custom: false,
        namespaced: false,
    },
    from_protobuf,
    from_manifest,
};

fn from_protobuf(bytes: Bytes) -> Result<Decoded<Object>, DecodeError> {
    let metadata = AnyObject::decode(bytes)?.metadata;
    let object = Object::namespace(&metadata.name, metadata.label_set());
    Ok(Decoded { metadata, object })
}

fn from_manifest(manifest: &Tree) -> Result<Object, BadManifest> {
    let AnyObject { metadata } = serde_path_to_error::deserialize(manifest)?;
    Ok(Object::namespace(&metadata.name, metadata.label_set())?)
}
