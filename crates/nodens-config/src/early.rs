//! What the node's first set-up needs, from settings that may be wrong elsewhere.

use std::net::IpAddr;
use std::path::PathBuf;

use crate::NodeConfig;
use nodens_zone::Id;

use crate::build::ZoneSource;
use crate::discovery::Discovered;
use crate::file::SettingsFile;
use crate::flags::{CommandLine as _, Flags};
use crate::inputs::read_text;
use crate::settings::{Settings, defaults};

pub struct EarlySettings {
    settings: Settings,
    discovered: Discovered,
}

impl EarlySettings {
    /// From the flags, and as much of the settings file as can be read and does not contradict
    /// them. No other file is opened. `None` without `--node-setup`.
    pub fn read(flags: &Flags) -> Option<Self> {
        // A pipe can be read only once.
        let path = flags.given().get::<PathBuf>("config");
        let file = path.filter(|path| path.is_file()).and_then(|path| {
            let text = read_text(&path).ok()?;
            Some(SettingsFile::readable_settings(&text, path.parent()?))
        });
        let file = file.unwrap_or_default();
        let with_keys = |is_kept: &fn(&str) -> bool| {
            let mut settings: Settings = defaults().ok()?;
            for (_, layer) in file.iter().filter(|(key, _)| is_kept(key)) {
                layer.lay_over(&mut settings).ok()?;
            }
            flags.lay_over(&mut settings).ok()?;
            let discovered = Discovered::at_start(&settings.startup);
            let early = Self {
                settings,
                discovered,
            };
            early.node_config().map(|_| early)
        };
        let choices: [fn(&str) -> bool; 3] = [|_| true, |key| key != "cluster-dns", |_| false];
        choices.iter().find_map(with_keys)
    }

    pub fn source(&self) -> ZoneSource {
        self.settings.startup.source()
    }

    /// The Services whose addresses count, each with those known so far, for the caller to correct.
    pub fn services(&mut self) -> impl Iterator<Item = (&Id, &mut Vec<IpAddr>)> {
        let startup = &self.settings.startup;
        let Discovered {
            cluster_dns, taken, ..
        } = &mut self.discovered;
        let named = [
            (&startup.cluster_dns_service, cluster_dns),
            (&startup.take_service, taken),
        ];
        named
            .into_iter()
            .filter_map(|(service, addresses)| Some((&service.as_ref()?.0, addresses)))
    }

    pub fn node_config(&self) -> Option<NodeConfig> {
        let startup = &self.settings.startup;
        let cluster_dns = self.settings.cluster_dns(&self.discovered);
        let listen = startup.listen(&cluster_dns, &self.discovered).ok()?;
        startup.node(&listen, &cluster_dns)
    }
}
