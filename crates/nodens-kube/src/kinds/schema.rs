//! What the module of each kind provides.

use bytes::Bytes;
use nodens_zone::{BadObject, Object};
use prost::DecodeError;

use crate::proto::ObjectMeta;
use crate::tree::Tree;

/// How to find and read one kind.
pub(crate) struct Schema {
    pub collection: Collection,
    pub from_protobuf: Decode<Object>,
    pub from_manifest: fn(&Tree) -> Result<Object, BadManifest>,
}

/// Where the API serves a kind.
#[derive(Clone, Copy)]
pub(crate) struct Collection {
    /// Empty for the core group.
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
    /// A custom resource is served only as JSON, and only once its CRD is installed.
    pub is_custom: bool,
}

pub(crate) type Decode<T> = fn(Bytes) -> Result<Decoded<T>, DecodeError>;

pub(crate) struct Decoded<T> {
    pub metadata: ObjectMeta,
    /// The object as the zone takes it, or why it cannot be served.
    pub object: Result<T, BadObject>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadManifest {
    /// A field has the wrong type, or stands twice.
    #[error(transparent)]
    Shape(#[from] serde_path_to_error::Error<serde_json::Error>),
    #[error(transparent)]
    Object(#[from] BadObject),
}
