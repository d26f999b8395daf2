//! The `kube-dns` ConfigMap, mounted as a folder with one JSON file for each key. It need not exist.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use nodens_wire::Name;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::text::Files;
use crate::values::{Destination, Zones};

/// As many as kube-dns takes.
const MAX_UPSTREAMS: usize = 3;

#[derive(Default)]
pub(crate) struct KubeDns {
    pub stub_domains: Vec<(Zones, Vec<Destination>)>,
    pub upstreams: Vec<Destination>,
    /// One for each entry that is skipped. Others write this ConfigMap, and every node reads it.
    pub warnings: Vec<String>,
    /// Both keys in one layout, for the digest. Empty if they set nothing.
    pub text: String,
}

/// The files of the two keys.
pub(crate) fn files(folder: &Path) -> [PathBuf; 2] {
    ["stubDomains", "upstreamNameservers"].map(|key| folder.join(key))
}

impl KubeDns {
    pub(crate) fn read(folder: &Path, files: &mut Files<'_>) -> Result<Self> {
        let [zones, upstreams] = self::files(folder);
        let (zones, upstreams) = (key(&zones, files), key(&upstreams, files));
        Ok(Self::parse(&zones?, &upstreams?))
    }

    fn parse(zones: &BTreeMap<String, Value>, upstreams: &Vec<Value>) -> Self {
        let mut map = Self::default();
        if !(zones.is_empty() && upstreams.is_empty()) {
            map.text = json!([zones, upstreams]).to_string();
        }
        for (zone, servers) in zones {
            let place = format!("stubDomains, {zone:?}");
            match (zone.parse::<Zones>(), servers.as_array()) {
                (Ok(zone), Some(servers)) if !servers.is_empty() => {
                    let servers = map.servers(&place, servers, address_or_name);
                    map.stub_domains
                        .extend((!servers.is_empty()).then_some((zone, servers)));
                }
                (Ok(_), _) => map.skip(&place, "it needs a list of servers"),
                (Err(error), _) => map.skip(&place, &error),
            }
        }
        map.upstreams = map.servers("upstreamNameservers", upstreams, Destination::address);
        if map.upstreams.len() > MAX_UPSTREAMS {
            map.upstreams.truncate(MAX_UPSTREAMS);
            map.skip("upstreamNameservers", "only the first three servers count");
        }
        map
    }

    fn servers(
        &mut self,
        place: &str,
        entries: &[Value],
        parse: fn(&str) -> Result<Destination, String>,
    ) -> Vec<Destination> {
        let mut servers = Vec::new();
        for entry in entries {
            let text = entry
                .as_str()
                .ok_or_else(|| format!("{entry} is not a string"));
            match text.and_then(parse) {
                Ok(server) => servers.push(server),
                Err(cause) => self.skip(place, &cause),
            }
        }
        servers
    }

    fn skip(&mut self, place: &str, cause: &str) {
        self.warnings.push(format!(
            "an entry of the kube-dns ConfigMap is skipped: {place}: {cause}"
        ));
    }
}

fn key<J: DeserializeOwned + Default>(path: &Path, files: &mut Files<'_>) -> Result<J> {
    let text = files.read_optional(path)?;
    if text.trim().is_empty() {
        return Ok(J::default());
    }
    let json: Option<J> =
        serde_json::from_str(&text).with_context(|| path.display().to_string())?;
    Ok(json.unwrap_or_default())
}

fn address_or_name(text: &str) -> Result<Destination, String> {
    Destination::address(text)
        .or_else(|cause| named(text.trim()).ok_or(cause + ", nor a host name"))
}

/// `NAME` or `NAME:PORT`.
fn named(text: &str) -> Option<Destination> {
    let (host, port) = match text.split_once(':') {
        Some((host, port)) => (host, Some(port.parse::<NonZeroU16>().ok()?.get())),
        None => (text, None),
    };
    let is_plain =
        (host.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let name: Name = host.parse().ok().filter(|_| is_plain)?;
    // Otherwise it is a mistyped address.
    let is_host_name = name.labels().last()?.first()?.is_ascii_alphabetic();
    is_host_name.then(|| Destination::Named {
        name: Box::new(name),
        port,
    })
}
