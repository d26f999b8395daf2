//! What `--corefile` names: a Corefile, manifests with one, or a ConfigMap in the cluster.

use std::path::Path;

use anyhow::{Context as _, Result, anyhow, bail};
use nodens_config::{ZoneSource, read_text};
use nodens_kube::{ApiError, UserClient};
use serde_json::Value;

use crate::objects::{items, printable, some_of, text};
use nodens_corefile::{CUSTOM, ConfigMaps, Files};
use nodens_kube::source;

/// The Corefile, and the files beside it.
pub(super) async fn read(
    name: &str,
    source: &ZoneSource,
    context: Option<&str>,
) -> Result<(String, Files)> {
    let path = Path::new(name);
    let map = name.trim_start_matches("configmap/");
    let (namespace, map) = map.split_once('/').unwrap_or(("kube-system", map));
    let is_label = |part: &str| {
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        !part.is_empty() && part.bytes().all(is_allowed)
    };
    let maps = if is_label(namespace) && is_label(map) && !path.is_file() {
        let fetched = from_cluster(namespace, map, source, context).await;
        fetched.with_context(|| {
            format!("there is no file {name}, and the ConfigMap {namespace}/{map} cannot be read")
        })?
    } else {
        let text = read_text(path).with_context(|| format!("cannot read {name}"))?;
        if !is_manifest(&text) {
            return Ok((text, beside(path)));
        }
        from_manifests(&text).with_context(|| name.to_owned())?
    };
    let corefile = text(&maps.main["Corefile"]).to_owned();
    Ok((corefile, Files::ConfigMaps(maps)))
}

fn beside(corefile: &Path) -> Files {
    let path = std::path::absolute(corefile).unwrap_or_default();
    // As for /dev/stdin, whose neighbours have nothing to do with it.
    let is_stream = path.starts_with("/dev") || path.starts_with("/proc");
    let folder = path.parent().filter(|_| !is_stream);
    folder.map_or(Files::None, |folder| Files::Folder(folder.to_owned()))
}

async fn from_cluster(
    namespace: &str,
    name: &str,
    source: &ZoneSource,
    context: Option<&str>,
) -> Result<ConfigMaps> {
    let api = UserClient::new(&source::api(source, context).await?)?;
    let data = async |name: &str| {
        let path = format!("/api/v1/namespaces/{namespace}/configmaps/{name}");
        api.get(&path).await.map(|mut map| map["data"].take())
    };
    let main = data(name).await?;
    if !main["Corefile"].is_string() {
        bail!("it has no key Corefile");
    }
    let custom = match data(CUSTOM).await {
        Err(ApiError::NotFound(_)) => Ok(Value::Null),
        read => read.map_err(|error| error.to_string()),
    };
    Ok(ConfigMaps {
        main,
        custom,
        mountable: None,
    })
}

/// No line of a Corefile starts so.
fn is_manifest(text: &str) -> bool {
    text.split(['\n', '\r']).any(|line| {
        let line = line.trim_start_matches([' ', '\t', '-', '{', '[', '"']);
        let key = line
            .split_once(':')
            .map(|(key, _)| key.trim_end_matches('"'));
        matches!(key, Some("apiVersion" | "kind" | "Corefile"))
    })
}

fn from_manifests(manifests: &str) -> Result<ConfigMaps> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(manifests)
        .map_err(|error| anyhow!("it looks like a manifest, but is not valid YAML: {error}"))?;
    let objects =
        || (documents.iter()).flat_map(|document| items(&document["items"]).chain([document]));
    let name = |object: &Value| printable(text(&object["metadata"]["name"]));
    let all: Vec<_> = objects()
        .filter(|object| object["data"]["Corefile"].is_string())
        .collect();
    let main = match (&all[..], all.iter().find(|map| name(map) == "coredns")) {
        ([main], _) | (_, Some(main)) => main,
        ([], _) => bail!(
            "no ConfigMap in it has the key Corefile; for {CUSTOM}, give both, as from \
             `kubectl -n kube-system get configmap coredns {CUSTOM} -o yaml`"
        ),
        _ => {
            let names: Vec<_> = all.iter().map(|map| name(map)).collect();
            bail!("it has several Corefiles, in {}; give one", some_of(&names));
        }
    };
    let custom = objects().find(|object| name(object) == CUSTOM);
    Ok(ConfigMaps {
        main: main["data"].clone(),
        custom: Ok(custom.map_or(Value::Null, |custom| custom["data"].clone())),
        mountable: None,
    })
}
