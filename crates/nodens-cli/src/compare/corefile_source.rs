//! What `--corefile` names: a Corefile, manifests with one, or a ConfigMap in the cluster.

use std::path::Path;

use anyhow::{Context as _, Result, anyhow, bail};
use nodens_config::{CorefileFolder, Disk, ZoneSource, read_text};
use nodens_kube::UserClient;
use serde_json::Value;

use crate::corefile::{CUSTOM, Folder, Mount};
use crate::objects::{items, printable, some_of, text};
use nodens_corefile::{Fault, Source};
use nodens_kube::source;

pub(super) async fn read(name: &str, source: &ZoneSource, context: Option<&str>) -> Result<Source> {
    let path = Path::new(name);
    let map = name.trim_start_matches("configmap/");
    let (namespace, map) = map.split_once('/').unwrap_or(("kube-system", map));
    let is_label = |part: &str| {
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        !part.is_empty() && part.bytes().all(is_allowed)
    };
    let in_file = |fault| anyhow!("{name}, {fault}");
    let mut folder = if is_label(namespace) && is_label(map) && !path.is_file() {
        let fetched = async {
            let api = UserClient::new(&source::api(source, context).await?)?;
            anyhow::Ok(Folder::fetch(&api, namespace, &Mount::usual(map)).await?)
        };
        fetched.await.with_context(|| {
            format!("there is no file {name}, and the ConfigMap {namespace}/{map} cannot be read")
        })?
    } else {
        let text = read_text(path).with_context(|| format!("cannot read {name}"))?;
        if !is_manifest(&text) {
            return beside(&text, path).map_err(in_file);
        }
        from_manifests(&text).with_context(|| name.to_owned())?
    };
    let source = folder.source("Corefile").with_context(|| {
        format!("there is no file {name}, and no ConfigMap {namespace}/{map} with the key Corefile")
    })?;
    source.map_err(in_file)
}

fn beside(text: &str, corefile: &Path) -> Result<Source, Fault> {
    let path = std::path::absolute(corefile).unwrap_or_default();
    // As for /dev/stdin, whose neighbours have nothing to do with it.
    if path.starts_with("/dev") || path.starts_with("/proc") {
        Source::read(text, &mut Folder::default())
    } else {
        Source::read(text, &mut CorefileFolder::new(&path, &mut Disk))
    }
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

fn from_manifests(manifests: &str) -> Result<Folder> {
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
    let mut folder = Folder::default();
    for (mount, map) in Mount::usual("")
        .iter()
        .zip([main, custom.unwrap_or(&Value::Null)])
    {
        folder.add(mount, &map["data"]);
    }
    Ok(folder)
}
