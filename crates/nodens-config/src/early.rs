//! What the node's first set-up needs, from settings that may be wrong elsewhere.

use std::net::IpAddr;

use nodens_zone::Id;

use crate::build::ZoneSource;
use crate::declare::Layer;
use crate::discovery::Discovered;
use crate::file::SettingsFile;
use crate::flags::Flags;
use crate::plain::node::NodeConfig;
use crate::settings::Settings;
use crate::text::read_text;

pub struct EarlySettings {
    settings: Settings,
    discovered: Discovered,
}

impl EarlySettings {
    /// From the flags, and as much of the settings file as can be read and does not contradict
    /// them. No other file is opened. `None` without `--node-setup`.
    pub fn read(flags: &Flags) -> Option<Self> {
        let mut file = readable_settings(flags).unwrap_or_default();
        if let Some(early) = Self::from_layers(&file, flags) {
            return Some(early);
        }
        // The likeliest contradiction is a cluster-dns that is also a listen address.
        file.remove("cluster-dns");
        Self::from_layers(&file, flags).or_else(|| Self::from_layers(&Layer::new(), flags))
    }

    /// `None` unless they add up to a set-up for the node.
    fn from_layers(file: &Layer, flags: &Flags) -> Option<Self> {
        let settings = Settings::from_layers(&[file, &flags.0]).ok()?;
        let early = Self {
            discovered: Discovered::at_start(&settings.startup),
            settings,
        };
        early.node_config().is_some().then_some(early)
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

fn readable_settings(flags: &Flags) -> Option<Layer> {
    // A pipe can be read only once, and the agent itself needs it.
    let path = flags.path("config").filter(|path| path.is_file())?;
    let text = read_text(&path).ok()?;
    Some(SettingsFile::readable_settings(&text, path.parent()?))
}
