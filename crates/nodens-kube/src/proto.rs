//! The API's protobuf messages, cut down to what is read. The field numbers are those of
//! Kubernetes' `generated.proto` files; prost steps over all others.

use bytes::Bytes;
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
}

#[derive(Message)]
pub(crate) struct Label {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(string, tag = 2)]
    pub value: String,
}

#[derive(Message)]
pub(crate) struct Service {
    #[prost(message, required, tag = 1)]
    pub metadata: ObjectMeta,
    #[prost(message, required, tag = 2)]
    pub spec: ServiceSpec,
}

#[derive(Message)]
pub(crate) struct ServiceSpec {
    #[prost(message, repeated, tag = 1)]
    pub ports: Vec<Port>,
    #[prost(string, tag = 3)]
    pub cluster_ip: String,
    #[prost(string, tag = 4)]
    pub r#type: String,
    #[prost(string, tag = 10)]
    pub external_name: String,
    #[prost(bool, tag = 13)]
    pub publish_not_ready_addresses: bool,
    #[prost(string, repeated, tag = 18)]
    pub cluster_ips: Vec<String>,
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
pub(crate) struct EndpointSlice {
    #[prost(message, required, tag = 1)]
    pub metadata: ObjectMeta,
    #[prost(message, repeated, tag = 2)]
    pub endpoints: Vec<Endpoint>,
    #[prost(message, repeated, tag = 3)]
    pub ports: Vec<Port>,
    #[prost(string, tag = 4)]
    pub address_type: String,
}

/// Its texts are views of the input. As `String`s they would be most of an event's allocations.
#[derive(Message)]
pub(crate) struct Endpoint {
    #[prost(bytes = "bytes", repeated, tag = 1)]
    pub addresses: Vec<Bytes>,
    #[prost(message, required, tag = 2)]
    pub conditions: Conditions,
    #[prost(bytes = "bytes", tag = 3)]
    pub hostname: Bytes,
    #[prost(message, required, tag = 4)]
    pub target_ref: Reference,
}

#[derive(Message)]
pub(crate) struct Conditions {
    /// Absent means ready.
    #[prost(bool, optional, tag = 1)]
    pub ready: Option<bool>,
}

#[derive(Message)]
pub(crate) struct Reference {
    #[prost(bytes = "bytes", tag = 1)]
    pub kind: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub namespace: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    pub name: Bytes,
}

#[derive(Message)]
pub(crate) struct Pod {
    #[prost(message, required, tag = 1)]
    pub metadata: ObjectMeta,
    #[prost(message, required, tag = 2)]
    pub spec: PodSpec,
    #[prost(message, required, tag = 3)]
    pub status: PodStatus,
}

#[derive(Message)]
pub(crate) struct PodSpec {
    #[prost(string, tag = 6)]
    pub dns_policy: String,
    #[prost(bool, tag = 11)]
    pub host_network: bool,
    #[prost(message, required, tag = 26)]
    pub dns_config: PodDnsConfig,
}

#[derive(Message)]
pub(crate) struct PodDnsConfig {
    #[prost(string, repeated, tag = 2)]
    pub searches: Vec<String>,
    /// An option has the same two fields as a label.
    #[prost(message, repeated, tag = 3)]
    pub options: Vec<Label>,
}

#[derive(Message)]
pub(crate) struct PodStatus {
    #[prost(string, tag = 1)]
    pub phase: String,
    #[prost(message, repeated, tag = 12)]
    pub pod_ips: Vec<PodIp>,
}

#[derive(Message)]
pub(crate) struct PodIp {
    #[prost(string, tag = 1)]
    pub ip: String,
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
