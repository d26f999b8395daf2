//! A Corefile's folder, as a pod has it from ConfigMaps.

use std::collections::{BTreeMap, BTreeSet};

use nodens_corefile::{Fault, Files, Source};
use nodens_kube::{ApiError, UserClient};
use serde::Serialize;
use serde_json::{Value, json};

use crate::objects::{items, text};

/// The ConfigMap that AKS and k3s mount for their users' own rules.
pub(crate) const CUSTOM: &str = "coredns-custom";

/// An entry of the chart's `corefile.configMaps`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Mount {
    pub name: String,
    /// Beneath the Corefile's own.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub folder: String,
    /// As in a pod's volume. Null for all keys.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub items: Value,
}

impl Mount {
    /// What the chart mounts unless it is told otherwise.
    pub(crate) fn usual(main: &str) -> Vec<Self> {
        let mount = |(name, folder): (&str, &str)| Self {
            name: name.to_owned(),
            folder: folder.to_owned(),
            items: Value::Null,
        };
        [(main, ""), (CUSTOM, "custom")].map(mount).into()
    }

    /// The ConfigMaps that a container has in or beneath the folder of the file `corefile`.
    pub(crate) fn beside(corefile: &str, container: &Value, pod: &Value) -> Vec<Self> {
        let (home, _) = corefile.rsplit_once('/').unwrap_or_default();
        let mut mounts = Vec::new();
        for mount in items(&container["volumeMounts"]) {
            let path = format!("{}/", text(&mount["mountPath"]).trim_end_matches('/'));
            let Some(path) = path.strip_prefix(&format!("{home}/")) else {
                continue;
            };
            let path = path.trim_end_matches('/');
            let volumes = items(&pod["volumes"]).filter(|volume| volume["name"] == mount["name"]);
            let sources = volumes.flat_map(|it| items(&it["projected"]["sources"]).chain([it]));
            for map in sources
                .map(|it| &it["configMap"])
                .filter(|it| it.is_object())
            {
                let (folder, items) = match mount["subPath"].as_str() {
                    Some(within) => {
                        let (folder, file) = path.rsplit_once('/').unwrap_or(("", path));
                        let item = items(&map["items"]).find(|item| item["path"] == within);
                        let key = item.map_or(within, |item| text(&item["key"]));
                        (folder, json!([{"key": key, "path": file}]))
                    }
                    None => (path, map["items"].clone()),
                };
                mounts.push(Self {
                    name: text(&map["name"]).to_owned(),
                    folder: folder.to_owned(),
                    items,
                });
            }
        }
        mounts
    }
}

#[derive(Clone, Default)]
pub(crate) struct Folder {
    texts: BTreeMap<String, String>,
    /// Those whose content is known, even if it is nothing.
    folders: BTreeSet<String>,
}

impl Folder {
    /// A ConfigMap that does not exist is empty, as it is in an optional volume.
    pub(crate) async fn fetch(
        api: &UserClient,
        namespace: &str,
        mounts: &[Mount],
    ) -> Result<Self, ApiError> {
        let mut folder = Self::default();
        for mount in mounts {
            let path = format!("/api/v1/namespaces/{namespace}/configmaps/{}", mount.name);
            let map = match api.get(&path).await {
                Err(ApiError::NotFound(_)) => Value::Null,
                map => map?,
            };
            folder.add(mount, &map["data"]);
        }
        Ok(folder)
    }

    pub(crate) fn add(&mut self, mount: &Mount, data: &Value) {
        let keys = data.as_object().into_iter().flat_map(|data| data.keys());
        let pairs: Vec<_> = match mount.items.as_array() {
            Some(items) => (items.iter().map(|it| (text(&it["key"]), text(&it["path"])))).collect(),
            None => keys.map(|key| (&**key, &**key)).collect(),
        };
        self.folders.insert(mount.folder.clone());
        for (key, path) in pairs {
            let path = format!("{}/{path}", mount.folder);
            let path = path.trim_start_matches('/');
            if let Some(text) = data[key].as_str() {
                let (folder, _) = path.rsplit_once('/').unwrap_or_default();
                self.folders.insert(folder.to_owned());
                self.texts.insert(path.to_owned(), text.to_owned());
            }
        }
    }

    /// `None` if it has no such file.
    pub(crate) fn source(&mut self, file: &str) -> Option<Result<Source, Fault>> {
        let text = self.read(file)?;
        Some(Source::read(&text, self))
    }
}

impl Files for Folder {
    fn folder(&self) -> &'static str {
        ""
    }

    fn read(&mut self, path: &str) -> Option<String> {
        self.texts.get(path).cloned()
    }

    fn list(&mut self, folder: &str) -> Option<Vec<String>> {
        let own_name = |path: &String| {
            let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
            (parent == folder).then(|| name.to_owned())
        };
        let names = self.texts.keys().filter_map(own_name);
        self.folders.contains(folder).then(|| names.collect())
    }
}
