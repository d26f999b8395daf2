//! The files that a Corefile can name. Only those beside it are ever read.

use std::fs;
use std::path::PathBuf;

use nodens_config::read_text;
use serde_json::Value;

/// The ConfigMap that AKS and k3s mount for their users' own rules.
pub const CUSTOM: &str = "coredns-custom";
/// Where CoreDNS's pods have the Corefile.
const HOME: &str = "/etc/coredns/";
/// Where they have [`CUSTOM`], beneath that.
const CUSTOM_FOLDER: &str = "custom";

pub enum Files {
    /// The Corefile came through a pipe.
    None,
    /// It stands for the Corefile's folder in the pod.
    Folder(PathBuf),
    ConfigMaps(ConfigMaps),
}

pub struct ConfigMaps {
    /// The data of the one with the Corefile.
    pub main: Value,
    /// The data of [`CUSTOM`], which is null if the cluster has none, or why it cannot be read.
    pub custom: Result<Value, String>,
    /// The name of the main one, if the agents are to mount hosts files instead of having a copy.
    pub mountable: Option<String>,
}

/// A key of a ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mount {
    pub config_map: String,
    pub key: String,
}

/// A path from the Corefile's folder, which stays within it.
pub(super) struct Beside {
    pub folder: String,
    pub name: String,
}

impl Beside {
    pub(super) fn path(&self) -> String {
        let path = format!("{}/{}", self.folder, self.name);
        path.trim_start_matches('/').to_owned()
    }
}

impl Files {
    /// A relative `path` starts at `folder`.
    pub(super) fn locate(&self, path: &str, folder: &str) -> Option<Beside> {
        let in_own_folder = || match self {
            Self::Folder(own) => path.strip_prefix(own.to_str()?)?.strip_prefix('/'),
            _ => None,
        };
        let path = if path.starts_with('/') {
            in_own_folder().or(path.strip_prefix(HOME))?.to_owned()
        } else {
            format!("{folder}/{path}")
        };
        let mut parts = Vec::new();
        for part in path.split('/') {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()?),
                // Windows would take it for a path of its own.
                _ if part.contains(['\\', ':']) => return None,
                _ => parts.push(part),
            }
        }
        let name = parts.pop()?.to_owned();
        let folder = parts.join("/");
        Some(Beside { folder, name })
    }

    /// The names in a folder, in order. The error says why they cannot be known.
    pub(super) fn list(&self, folder: &str) -> Result<Vec<String>, String> {
        let mut names: Vec<_> = match self {
            Self::ConfigMaps(maps) => {
                let data = maps.data(folder)?.as_object();
                data.into_iter()
                    .flatten()
                    .map(|entry| entry.0.clone())
                    .collect()
            }
            Self::Folder(own) if own.join(folder).is_dir() => {
                let entries = fs::read_dir(own.join(folder)).map_err(|error| error.to_string())?;
                let files = entries.flatten().filter(|entry| entry.path().is_file());
                files
                    .flat_map(|entry| entry.file_name().into_string())
                    .collect()
            }
            // Most clusters whose Corefile imports it have no such ConfigMap.
            _ if folder == CUSTOM_FOLDER => Vec::new(),
            _ => return Err("its folder is not beside the Corefile".to_owned()),
        };
        names.sort();
        Ok(names)
    }

    pub(super) fn read(&self, file: &Beside) -> Result<String, String> {
        let text = match self {
            Self::ConfigMaps(maps) => {
                let text = maps.data(&file.folder)?[&file.name].as_str();
                text.map(str::to_owned)
            }
            // A device or a pipe may never end.
            Self::Folder(own) if own.join(file.path()).is_file() => {
                Some(read_text(&own.join(file.path())).map_err(|error| error.to_string())?)
            }
            _ => None,
        };
        text.ok_or_else(|| "the file is not beside the Corefile".to_owned())
    }

    pub(super) fn mount(&self, file: &Beside) -> Option<Mount> {
        let Self::ConfigMaps(maps) = self else {
            return None;
        };
        let main = maps.mountable.as_deref()?;
        Some(Mount {
            config_map: if file.folder.is_empty() { main } else { CUSTOM }.to_owned(),
            key: file.name.clone(),
        })
    }
}

impl ConfigMaps {
    fn data(&self, folder: &str) -> Result<&Value, String> {
        match folder {
            "" => Ok(&self.main),
            CUSTOM_FOLDER => (self.custom.as_ref())
                .map_err(|cause| format!("the ConfigMap {CUSTOM} cannot be read: {cause}")),
            _ => Err(format!("its folder is neither the Corefile's nor {CUSTOM}")),
        }
    }
}
