//! The `kube-dns` ConfigMap, mounted as a folder with one JSON file for each key. It need not exist.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow, ensure};
use nodens_wire::Name;
use serde::de::DeserializeOwned;

use crate::inputs::Inputs;
use crate::values::Destination;

#[derive(Default)]
pub(crate) struct KubeDns {
    pub stub_domains: Vec<(Name, Vec<Destination>)>,
    pub upstreams: Vec<Destination>,
}

impl KubeDns {
    pub(crate) fn read(folder: &Path, inputs: &mut Inputs) -> Result<Self> {
        let stub_domains = key(
            &folder.join("stubDomains"),
            inputs,
            |zones: BTreeMap<String, Vec<String>>| {
                let zone = |(zone, addresses): (String, Vec<String>)| {
                    ensure!(!addresses.is_empty(), "{zone:?} has no server");
                    Ok((zone.parse()?, servers(&addresses)?))
                };
                zones.into_iter().map(zone).collect()
            },
        );
        let upstreams = key(
            &folder.join("upstreamNameservers"),
            inputs,
            |addresses: Vec<String>| {
                ensure!(addresses.len() <= 3, "there may be three servers at most");
                servers(&addresses)
            },
        );
        Ok(Self {
            stub_domains: stub_domains?,
            upstreams: upstreams?,
        })
    }
}

fn key<J: DeserializeOwned + Default, T>(
    path: &Path,
    inputs: &mut Inputs,
    convert: impl FnOnce(J) -> Result<T>,
) -> Result<T> {
    let text = inputs.read_optional(path)?;
    let json: serde_json::Result<Option<J>> = if text.trim().is_empty() {
        Ok(None)
    } else {
        serde_json::from_str(&text)
    };
    json.map_err(Into::into)
        .and_then(|json| convert(json.unwrap_or_default()))
        .with_context(|| path.display().to_string())
}

fn servers(addresses: &[String]) -> Result<Vec<Destination>> {
    addresses
        .iter()
        .map(|text| Destination::address(text).map_err(|cause| anyhow!(cause)))
        .collect()
}
