//! The static names, from the settings file and the hosts files.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use nodens_resolve::Hosts;
use nodens_wire::Name;

use crate::digest::Digest;
use crate::sources::hosts_file;

#[derive(Clone)]
pub(crate) struct LoadedHosts {
    pub table: Arc<Hosts>,
    /// Of the names and addresses, however they were laid out.
    pub digest: u64,
    /// Of the very text that they came from.
    source: u64,
}

#[derive(Default)]
pub(crate) struct HostsBuilder {
    table: Hosts,
    digest: Digest,
}

impl HostsBuilder {
    pub(crate) fn add(&mut self, name: &Name, address: IpAddr) {
        self.table.add(name, address);
        self.digest.add(name.as_bytes());
        match address {
            IpAddr::V4(address) => self.digest.add(address.octets()),
            IpAddr::V6(address) => self.digest.add(address.octets()),
        }
    }

    /// Adds the hosts files. A large table is not built a second time beside an `earlier` one from
    /// the same text.
    pub(crate) fn finish(
        mut self,
        files: &[(&Path, String)],
        earlier: Option<&LoadedHosts>,
    ) -> Result<LoadedHosts> {
        let mut source = self.digest;
        for (_, text) in files {
            source.add(text);
        }
        if let Some(earlier) = earlier.filter(|earlier| earlier.source == source.value()) {
            return Ok(earlier.clone());
        }
        for (path, text) in files {
            hosts_file::read(text, |name, address| self.add(name, address))
                .map_err(|fault| fault.in_file(path))?;
        }
        self.table.drop_repeats();
        Ok(LoadedHosts {
            table: Arc::new(self.table),
            digest: self.digest.value(),
            source: source.value(),
        })
    }
}
