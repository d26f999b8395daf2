//! The static names, from the settings file and the hosts files.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use nodens_resolve::Hosts;
use nodens_wire::Name;

use crate::digest::Digest;
use crate::load::at;
use crate::sources::hosts_file;

#[derive(Clone)]
pub(crate) struct LoadedHosts {
    pub table: Arc<Hosts>,
    /// Of the names and addresses, however they were laid out.
    pub digest: u64,
    /// Of the very text that they came from.
    source: u64,
}

impl LoadedHosts {
    /// A large table is not built a second time beside an `earlier` one from the same text.
    pub(crate) fn build(
        entries: &[(Name, IpAddr)],
        files: &[(&Path, String)],
        earlier: Option<Self>,
    ) -> Result<Self> {
        let mut table = Hosts::default();
        let mut digest = Digest::default();
        let mut add = |digest: &mut Digest, name: &Name, address: IpAddr| {
            table.add(name, address);
            digest.add(name.as_bytes());
            match address {
                IpAddr::V4(address) => digest.add(address.octets()),
                IpAddr::V6(address) => digest.add(address.octets()),
            }
        };
        for (name, address) in entries {
            add(&mut digest, name, *address);
        }
        let mut source = digest;
        for (_, text) in files {
            source.add(text);
        }
        if let Some(earlier) = earlier.filter(|earlier| earlier.source == source.value()) {
            return Ok(earlier);
        }
        for (path, text) in files {
            hosts_file::read(text, |name, address| add(&mut digest, name, address))
                .map_err(at(path))?;
        }
        table.drop_repeats();
        Ok(Self {
            table: Arc::new(table),
            digest: digest.value(),
            source: source.value(),
        })
    }
}
