//! One manifest, through k8s-openapi's types and the API's defaults, to an object of the zone.

use std::fmt;

use k8s_openapi::api::core::v1::{Namespace, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use nodens_zone::{BadObject, Kind, Object};
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;

use super::tree::Tree;
use crate::{convert, proto};

/// What is wrong with a manifest, and where.
#[derive(Debug)]
pub(super) struct Fault {
    /// Keys and indices, from the top of the document.
    pub path: Vec<String>,
    /// The text to look for beneath the path.
    pub value: Option<String>,
    message: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

pub(super) struct Manifest<'a> {
    pub tree: Tree,
    pub at: &'a [String],
}

impl Manifest<'_> {
    pub(super) fn namespace(&self) -> Option<&str> {
        self.tree.value["metadata"]["namespace"].as_str()
    }

    /// `None` for another kind, such as Knative's Service.
    pub(super) fn kind(&self) -> Result<Option<Kind>, Fault> {
        if let Some(path @ [key]) = self.tree.conflict.as_deref() {
            return Err(self.fault(
                path,
                format_args!("{key} stands twice; is a `---` missing between two objects?"),
            ));
        }
        let text = |key: &str| self.tree.value[key].as_str().unwrap_or_default();
        // Passing over a slip of the keyboard as another kind would lose the object without a word.
        if !text("kind")
            .trim()
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        {
            return Err(self.fault(
                &["kind".to_owned()],
                format_args!("kind {:?} has more than letters and digits", text("kind")),
            ));
        }
        let kind = Kind::ALL
            .into_iter()
            .find(|kind| kind.to_string().eq_ignore_ascii_case(text("kind").trim()));
        let group = text("apiVersion").split_once('/').map(|(group, _)| group);
        Ok(kind.filter(|_| {
            group.is_none_or(|group| {
                ["core", "discovery.k8s.io"]
                    .iter()
                    .any(|ours| ours.eq_ignore_ascii_case(group))
            })
        }))
    }

    /// A file of Helm values has no kind either, but no name.
    pub(super) fn lacks_kind(&self) -> bool {
        self.tree.value["kind"].is_null() && !self.tree.value["metadata"]["name"].is_null()
    }

    pub(super) fn fault(&self, path: &[String], cause: impl fmt::Display) -> Fault {
        let value = &self.tree.value;
        let parts = [
            value["kind"].as_str().or(Some("the object")),
            value["metadata"]["name"].as_str(),
        ];
        let subject = parts.into_iter().flatten().collect::<Vec<_>>().join(" ");
        Fault {
            path: [self.at, path].concat(),
            value: None,
            message: format!("{}: {cause}", subject.escape_debug()),
        }
    }

    pub(super) fn read(&self, kind: Kind) -> Result<Object, Fault> {
        if let Some(path) = &self.tree.conflict {
            return Err(self.fault(
                path,
                format_args!("{} stands twice, with different values", path.join(".")),
            ));
        }
        let object = match kind {
            Kind::Namespace => {
                Object::namespace(&self.typed::<Namespace>()?.metadata.name.unwrap_or_default())
            }
            Kind::Service => convert::service(&service(self.typed()?)),
            Kind::EndpointSlice => convert::slice(&slice(self.typed()?)),
        };
        object.map_err(|bad: BadObject| Fault {
            value: Some(bad.text().to_owned()),
            ..self.fault(&[], bad)
        })
    }

    fn typed<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        let fields = self.tree.value.as_object().into_iter().flatten();
        // The kind is settled, and k8s-openapi would insist on its spelling.
        let fields = fields.filter(|(key, value)| {
            !matches!(key.as_str(), "kind" | "apiVersion") && !value.is_null()
        });
        let fields = MapDeserializer::<_, serde_json::Error>::new(
            fields.map(|(key, value)| (key.as_str(), value)),
        );
        serde_path_to_error::deserialize(fields).map_err(|error| {
            let steps = error
                .path()
                .iter()
                .map(|step| step.to_string().trim_matches(['[', ']']).to_owned());
            self.fault(&steps.collect::<Vec<_>>(), &error)
        })
    }
}

fn metadata(metadata: ObjectMeta) -> proto::ObjectMeta {
    let label = |(key, value): (String, String)| proto::Label {
        key,
        value: value.to_ascii_lowercase(),
    };
    proto::ObjectMeta {
        name: metadata.name.unwrap_or_default(),
        namespace: metadata
            .namespace
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| "default".to_owned()),
        resource_version: String::new(),
        deletion_timestamp: None,
        labels: metadata.labels.into_iter().flatten().map(label).collect(),
    }
}

fn port(name: Option<String>, protocol: Option<String>, number: Option<i32>) -> proto::Port {
    proto::Port {
        name: name.unwrap_or_default(),
        protocol: protocol.unwrap_or_default(),
        number,
    }
}

fn service(service: Service) -> proto::Service {
    let spec = service.spec.unwrap_or_default();
    let ports = spec.ports.into_iter().flatten();
    proto::Service {
        metadata: metadata(service.metadata),
        spec: proto::ServiceSpec {
            ports: ports
                .map(|each| port(each.name, each.protocol, Some(each.port)))
                .collect(),
            cluster_ip: spec.cluster_ip.unwrap_or_default(),
            cluster_ips: spec.cluster_ips.unwrap_or_default(),
            r#type: spec.type_.unwrap_or_default(),
            external_name: spec.external_name.unwrap_or_default(),
            publish_not_ready_addresses: spec.publish_not_ready_addresses.unwrap_or_default(),
        },
    }
}

fn slice(slice: EndpointSlice) -> proto::EndpointSlice {
    let endpoints = slice.endpoints.into_iter().map(|endpoint| {
        let target = endpoint.target_ref.unwrap_or_default();
        proto::Endpoint {
            addresses: endpoint.addresses.into_iter().map(Into::into).collect(),
            conditions: proto::Conditions {
                ready: endpoint.conditions.and_then(|conditions| conditions.ready),
            },
            hostname: endpoint.hostname.unwrap_or_default().into(),
            target_ref: proto::Reference {
                kind: target.kind.unwrap_or_default().into(),
                namespace: target.namespace.unwrap_or_default().into(),
                name: target.name.unwrap_or_default().into(),
            },
        }
    });
    proto::EndpointSlice {
        metadata: metadata(slice.metadata),
        endpoints: endpoints.collect(),
        ports: slice
            .ports
            .into_iter()
            .flatten()
            .map(|each| port(each.name, each.protocol, each.port))
            .collect(),
        address_type: slice.address_type,
    }
}
