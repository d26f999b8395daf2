//! The API's protobuf messages, cut down to what is read. The field numbers are those of
//! Kubernetes' `generated.proto` files; prost steps over all others. Each kind's own messages
//! are in that kind's module. The messages that derive `Deserialize` are also read from manifests.

use std::collections::BTreeMap;

use bytes::Bytes;
use nodens_zone::LabelSet;
use prost::Message;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Names the Service that a slice belongs to.
pub(crate) const SERVICE_LABEL: &str = "kubernetes.io/service-name";
/// Names the ServiceImport that a slice belongs to.
pub(crate) const IMPORT_LABEL: &str = "multicluster.kubernetes.io/service-name";
/// Names the cluster that the endpoints of an imported slice are in.
pub(crate) const CLUSTER_LABEL: &str = "multicluster.kubernetes.io/source-cluster";
/// Overrides a Service's `spec.trafficDistribution`.
pub(crate) const DISTRIBUTION_ANNOTATION: &str = "nodens/traffic-distribution";

/// The labels and annotations that mean something to nodens. A mistake in any other is no error.
pub(crate) const MEANINGFUL_KEYS: [&str; 4] = [
    SERVICE_LABEL,
    IMPORT_LABEL,
    CLUSTER_LABEL,
    DISTRIBUTION_ANNOTATION,
];

/// Any object, for when only its metadata matters or can be read.
#[derive(Message, Deserialize)]
#[serde(default)]
pub(crate) struct AnyObject {
    #[prost(message, required, tag = 1)]
    pub metadata: ObjectMeta,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub(crate) struct ObjectMeta {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 3)]
    pub namespace: String,
    #[prost(string, tag = 6)]
    #[serde(skip)]
    pub resource_version: String,
    #[prost(bytes = "bytes", optional, tag = 9)]
    #[serde(skip)]
    pub deletion_timestamp: Option<Bytes>,
    /// On the wire, a map is its entries.
    #[prost(message, repeated, tag = 11)]
    #[serde(deserialize_with = "labels")]
    pub labels: Vec<Label>,
    #[prost(message, repeated, tag = 12)]
    #[serde(deserialize_with = "annotations")]
    pub annotations: Vec<Annotation>,
}

impl ObjectMeta {
    /// An object from a manifest may have none.
    pub(crate) fn namespace_or_default(&self) -> &str {
        if self.namespace.is_empty() {
            "default"
        } else {
            &self.namespace
        }
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        let found = self.labels.iter().find(|label| label.key == key);
        found.map(|label| label.value.as_str())
    }

    pub(crate) fn label_set(&self) -> LabelSet {
        LabelSet::new(self.labels.iter().map(|label| (&*label.key, &*label.value)))
    }
}

/// Reads a manifest's labels. An unquoted value such as `version: 2` counts as text.
fn labels<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Label>, D::Error> {
    let mut labels = Vec::new();
    for (key, value) in BTreeMap::<String, Value>::deserialize(deserializer)? {
        let value = match value {
            Value::String(text) => text,
            _ if MEANINGFUL_KEYS.contains(&key.as_str()) => {
                return Err(D::Error::custom(format!("the value of {key} is not text")));
            }
            Value::Bool(_) | Value::Number(_) => value.to_string(),
            Value::Null | Value::Array(_) | Value::Object(_) => continue,
        };
        labels.push(Label { key, value });
    }
    Ok(labels)
}

fn annotations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Annotation>, D::Error> {
    let annotation = |Label { key, value }| Annotation {
        key: key.into(),
        value: value.into(),
    };
    Ok(labels(deserializer)?.into_iter().map(annotation).collect())
}

/// Its fields point into the input and are not copied, since some annotations hold a whole object.
#[derive(Message)]
pub(crate) struct Annotation {
    #[prost(bytes = "bytes", tag = 1)]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub value: Bytes,
}

/// An object of a kind that the API serves as JSON alone, wrapped so that it decodes as [`AnyObject`].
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
#[derive(Message, Deserialize)]
#[serde(default)]
pub(crate) struct Port {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub protocol: String,
    #[prost(int32, optional, tag = 3)]
    #[serde(rename = "port")]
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
