//! One version of the settings, whole and checked. A change makes a new one.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use nodens_wire::Name;
use nodens_zone::Zone;

use crate::build::Config;
use crate::declare::Layer;
use crate::discovery::Discovered;
use crate::flags::{ClusterFlags, Flags};
use crate::load::{Loaded, Machine};
use crate::routes;
use crate::text::{Disk, FileSystem, Files, WithText};
use crate::values::{ServiceName, Watch};

pub struct ActiveSettings {
    pub config: Config,
    /// The addresses that `config` was built with.
    pub discovered: Discovered,
    /// The servers that are given by name, whose addresses the agent must find.
    pub server_names: HashSet<Name>,
    /// The settings that have changed in the file, and keep their old values until a restart.
    pub awaiting_restart: Vec<&'static str>,
    flags: Flags,
    pub(crate) loaded: Arc<Loaded>,
}

impl ActiveSettings {
    pub fn load(flags: Flags, machine: Machine, files: &mut dyn FileSystem) -> Result<Self> {
        let loaded = Loaded::read(&flags, machine, &mut Files(files), None)?;
        let discovered = Discovered::at_start(&loaded.settings.startup);
        Self::new(flags, Arc::new(loaded), discovered, Vec::new())
    }

    fn new(
        flags: Flags,
        loaded: Arc<Loaded>,
        discovered: Discovered,
        awaiting_restart: Vec<&'static str>,
    ) -> Result<Self> {
        Ok(Self {
            config: loaded.build(&discovered)?,
            discovered,
            server_names: routes::server_names(&loaded.routes),
            awaiting_restart,
            flags,
            loaded,
        })
    }

    /// An agent's settings as its files are now. Those that are read at start-up only stay as they were.
    pub fn reloaded(&self, files: &mut dyn FileSystem) -> Result<Self> {
        let old = &self.loaded;
        let mut new = Loaded::read(&self.flags, Machine::Node, &mut Files(files), Some(old))?;
        // `generate > file` empties the file first, for as long as the writer takes.
        for (path, _) in new.is_blank.iter().filter(|(_, is_blank)| **is_blank) {
            ensure!(
                old.is_blank.get(path) != Some(&false),
                "{} has been emptied; to set nothing, write {{}} in a settings file, or a comment in a hosts file",
                path.display()
            );
        }
        let keys: BTreeSet<_> = new.startup.keys().chain(old.startup.keys()).collect();
        let changed: Vec<_> = (keys.into_iter().copied())
            .filter(|key| new.startup.get(key) != old.startup.get(key))
            .collect();
        if !changed.is_empty() {
            // The next start will use the new values, so they must be good too.
            new.build(&self.discovered)?;
        }
        new.settings.startup = old.settings.startup.clone();
        new.startup = old.startup.clone();
        Self::new(
            self.flags.clone(),
            Arc::new(new),
            self.discovered.clone(),
            changed,
        )
    }

    /// The addresses that the settings' Services have in `zone`, with those of the named `servers`.
    pub fn discover(&self, zone: &Zone, servers: &HashMap<Name, Vec<IpAddr>>) -> Discovered {
        let mut discovered = self.discovered.clone();
        discovered.follow(&self.loaded.settings.startup, zone);
        discovered.servers.clone_from(servers);
        discovered
    }

    /// The same settings with other addresses.
    pub fn with_addresses(&self, discovered: Discovered) -> Result<Self> {
        let (flags, loaded) = (self.flags.clone(), Arc::clone(&self.loaded));
        Self::new(flags, loaded, discovered, self.awaiting_restart.clone())
    }

    /// It stands for the settings, and is the same on nodes that have the same.
    pub fn digest(&self) -> String {
        let mut digest = self.loaded.digest;
        digest.add_settings([&self.loaded.startup]);
        format!("{:016x}", digest.value())
    }

    /// Each setting that a flag or the file sets, with its values as they were typed.
    pub fn typed(&self) -> BTreeMap<String, Vec<String>> {
        let layers = [&self.loaded.live, &self.loaded.startup, &self.flags.0];
        let settings = layers.into_iter().flatten();
        settings
            .map(|(key, values)| ((*key).to_owned(), values.clone()))
            .collect()
    }

    /// The addresses of the cluster's DNS that kube-proxy has nothing for: the index shows no pod
    /// behind them, or their Service is gone.
    pub fn unserved_cluster_dns(&self, zone: &Zone) -> Vec<IpAddr> {
        let startup = &self.loaded.settings.startup;
        let mut unserved = Vec::new();
        if !zone.is_synced() {
            return unserved;
        }
        // With the slices of headless Services alone, only the node's real query can tell.
        if let Some(ServiceName(service)) = &startup.cluster_dns_service
            && startup.watch != Watch::Headless
        {
            let addresses = self.discovered.cluster_dns.iter();
            unserved.extend(addresses.filter(|&&address| !zone.has_backend(service, address)));
        }
        if let Some(ServiceName(service)) = &startup.take_service {
            let addresses = self.discovered.taken.iter();
            unserved
                .extend(addresses.filter(|address| !zone.cluster_ips(service).contains(address)));
        }
        unserved
    }
}

impl ClusterFlags {
    pub fn build(&self) -> Result<Config> {
        let loaded = Loaded::read(&self.0, Machine::Elsewhere, &mut Files(&mut Disk), None)?;
        loaded.build(&Discovered::default())
    }
}

/// Why an agent would refuse `text` as its settings file, if it would.
pub fn try_settings(text: &str) -> Result<(), String> {
    const NAME: &str = "the settings";
    let flags = Flags(Layer::from([("config", vec![NAME.to_owned()])]));
    let mut files = WithText(Path::new(NAME), text);
    let loaded = Loaded::read(&flags, Machine::Elsewhere, &mut Files(&mut files), None);
    let built = loaded.and_then(|loaded| loaded.build(&Discovered::default()));
    built.map(drop).map_err(|error| {
        // Nobody will see that text, or its lines.
        let cause = format!("{error:#}");
        let located = cause
            .strip_prefix(NAME)
            .and_then(|rest| rest.split_once(": "));
        located.map_or(&*cause, |(_, cause)| cause).to_owned()
    })
}
