//! The API's protobuf messages, cut down to what is read. The field numbers are those of
//! Kubernetes' `generated.proto` files; prost steps over all others. Each kind's own messages
//! are in that kind's module.

use bytes::Bytes;
use nodens_zone::LabelSet;
use prost::Message;

/// Any object, for when only its metadata matters or can be read.
#[derive(Message)]
pub(crate) struct AnyObject {
    #[prost(message, required, tag = 1)]
    pub metadata: ObjectMeta,
}

#[derive(Message)]
pub(crate) struct ObjectMeta {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 3)]
    pub namespace: String,
    #[prost(string, tag = 6)]
    pub resource_version: String,
    #[prost(bytes = "bytes", optional, tag = 9)]
    pub deletion_timestamp: Option<Bytes>,
    /// On the wire, a map is its entries.
    #[prost(message, repeated, tag = 11)]
    pub labels: Vec<Label>,
    #[prost(message, repeated, tag = 12)]
    pub annotations: Vec<Annotation>,
}

impl ObjectMeta {
    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        let found = self.labels.iter().find(|label| label.key == key);
        found.map(|label| label.value.as_str())
    }

    pub(crate) fn label_set(&self) -> LabelSet {
        LabelSet::new(self.labels.iter().map(|label| (&*label.key, &*label.value)))
    }
}

/// Its texts are views of the input, since some hold a copy of the whole object.
#[derive(Message)]
pub(crate) struct Annotation {
    #[prost(bytes = "bytes", tag = 1)]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub value: Bytes,
}

/// An object of a kind that the API serves as JSON alone, dressed as [`AnyObject`].
#[derive(Message)]
pub(crate) struct JsonObject {
    #[prost(message, required, tag = 1)]
    pub metadata: ObjectMeta,
    #[prost(string, tag = 2)]
    pub json: String,
}

#[derive(Message)]
pub(crate) struct Label {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(string, tag = 2)]
    pub value: String,
}

/// `ServicePort` and `EndpointPort` agree on these three.
#[derive(Message)]
pub(crate) struct Port {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub protocol: String,
    #[prost(int32, optional, tag = 3)]
    pub number: Option<i32>,
}

#[derive(Message)]
pub(crate) struct ListMeta {
    #[prost(string, tag = 2)]
    pub resource_version: String,
}

/// `runtime.Unknown`, the envelope behind the magic number.
#[derive(Message)]
pub(crate) struct Unknown {
    #[prost(bytes = "bytes", tag = 2)]
    pub raw: Bytes,
}

#[derive(Message)]
pub(crate) struct WatchEvent {
    #[prost(string, tag = 1)]
    pub r#type: String,
    #[prost(message, required, tag = 2)]
    pub object: RawExtension,
}

#[derive(Message)]
pub(crate) struct RawExtension {
    #[prost(bytes = "bytes", tag = 1)]
    pub raw: Bytes,
}

#[derive(Message)]
pub(crate) struct Status {
    #[prost(string, tag = 3)]
    pub message: String,
    #[prost(message, required, tag = 5)]
    pub details: StatusDetails,
    #[prost(int32, tag = 6)]
    pub code: i32,
}

#[derive(Message)]
pub(crate) struct StatusDetails {
    #[prost(message, repeated, tag = 4)]
    pub causes: Vec<StatusCause>,
    #[prost(int32, tag = 5)]
    pub retry_after_seconds: i32,
}

#[derive(Message)]
pub(crate) struct StatusCause {
    #[prost(string, tag = 1)]
    pub reason: String,
}
