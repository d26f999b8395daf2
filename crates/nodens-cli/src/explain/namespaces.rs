//! Reading as much of a cluster as someone with rights in a few namespaces can.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result};
use nodens_kube::{UserClient, read_list};
use nodens_zone::Zone;
use serde_json::{Value, json};

use crate::fleet::object_name;
use crate::objects::text;

/// The zone of `own`, and of those namespaces that `typed` may name and that can be read. It comes with their names.
pub(super) async fn read(api: &UserClient, own: &str, typed: &str) -> Result<(Zone, Vec<String>)> {
    let objects = objects_of(api, own).await;
    let mut objects =
        objects.with_context(|| format!("cannot read the Services and EndpointSlices of {own}"))?;
    let targets = objects.iter().map(|it| text(&it["spec"]["externalName"]));
    let targets = targets.filter_map(|it| it.split_once(".svc.")?.0.rsplit('.').next());
    let others: BTreeSet<_> = typed
        .split('.')
        .skip(1)
        .chain(targets)
        .flat_map(object_name)
        .collect();
    let mut seen = vec![own.to_owned()];
    for namespace in others.into_iter().filter(|it| it != own) {
        if let Ok(more) = objects_of(api, &namespace).await {
            objects.extend(more);
            seen.push(namespace);
        }
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let zone = read_list(list.to_string().as_bytes())
        .context("a Service or EndpointSlice cannot be read")?;
    Ok((zone, seen))
}

async fn objects_of(api: &UserClient, namespace: &str) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for (root, version, kind) in [
        ("api", "v1", "Service"),
        ("apis", "discovery.k8s.io/v1", "EndpointSlice"),
    ] {
        let path = format!(
            "/{root}/{version}/namespaces/{namespace}/{}s",
            kind.to_lowercase()
        );
        let with_kind = |object: &Value| {
            let mut object = object.clone();
            (object["apiVersion"], object["kind"]) = (version.into(), kind.into());
            object
        };
        objects.extend(api.list(&path, None, None, with_kind).await?);
    }
    let is_absent = api.get(&format!("/api/v1/namespaces/{namespace}")).await;
    if !matches!(is_absent, Err(nodens_kube::ApiError::NotFound(_))) {
        objects.push(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
        );
    }
    Ok(objects)
}
