//! What the supervisor needs of the settings. They may be wrong elsewhere, and the node must
//! fail open all the same.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use nodens_zone::Id;

use crate::build::{ProcessConfig, ZoneSource};
use crate::declare::Layer;
use crate::discovery::Discovered;
use crate::file::SettingsFile;
use crate::flags::Flags;
use crate::plain::node::NodeConfig;
use crate::settings::Settings;
use crate::sources::kube_dns;
use crate::text::read_text;

pub struct EarlySettings {
    settings: Settings,
    config_file: Option<PathBuf>,
    pub discovered: Discovered,
}

impl EarlySettings {
    /// From the flags, and as much of the settings file as can be read and does not contradict
    /// them. No other file is opened.
    pub fn read(flags: &Flags) -> Self {
        let file = read_config(flags)
            .map(|(text, folder)| SettingsFile::readable_settings(&text, &folder));
        let mut file = file.unwrap_or_default();
        let mut early = Self::from_layers(&file, flags);
        // The likeliest contradiction is a cluster-dns that is also a listen address.
        if early.listen().is_empty() {
            file.remove("cluster-dns");
            early = Self::from_layers(&file, flags);
        }
        if early.listen().is_empty() {
            early = Self::from_layers(&Layer::new(), flags);
        }
        early
    }

    fn from_layers(file: &Layer, flags: &Flags) -> Self {
        let mut file = file.clone();
        flags.drop_overridden(&mut file);
        let settings = Settings::from_layers(&[&file, &flags.0]).unwrap_or_default();
        Self {
            discovered: Discovered::at_start(&settings.startup),
            config_file: flags.config(),
            settings,
        }
    }

    pub fn process(&self) -> ProcessConfig {
        self.settings.startup.process()
    }

    pub fn source(&self) -> ZoneSource {
        self.settings.startup.source()
    }

    /// Whether the settings that are read at start-up only are the same.
    pub fn starts_as(&self, other: &Self) -> bool {
        self.settings.startup == other.settings.startup
    }

    /// Whether a file could not be read a second time.
    pub fn reads_a_pipe(&self) -> bool {
        let Settings {
            answers,
            route,
            startup,
        } = &self.settings;
        let mut files = (self.config_file.iter())
            .chain(&startup.from)
            .chain(&startup.kubeconfig)
            .chain(&answers.hosts_file)
            .chain(&answers.corefile)
            .chain([&answers.resolv_conf])
            .chain(&route.tls_ca);
        let is_stream =
            |path: &Path| path.exists() && !path.is_file() && !path.is_dir() && path != "/dev/null";
        files.any(|path| path == "-" || is_stream(path))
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

    /// Empty if the settings contradict each other.
    pub fn listen(&self) -> Vec<SocketAddr> {
        let cluster_dns = self.settings.cluster_dns(&self.discovered);
        (self
            .settings
            .startup
            .listen(&cluster_dns, &self.discovered.taken))
        .unwrap_or_default()
    }

    /// `None` without `node-setup`, or if the settings contradict each other.
    pub fn node_config(&self) -> Option<NodeConfig> {
        let cluster_dns = self.settings.cluster_dns(&self.discovered);
        let cluster_dns: Vec<_> = cluster_dns.iter().map(SocketAddr::ip).collect();
        self.node_config_with(&cluster_dns, &self.discovered.taken)
            .ok()
    }

    /// With addresses that the server claims to have from the API.
    pub fn node_config_with(&self, cluster_dns: &[IpAddr], taken: &[IpAddr]) -> Result<NodeConfig> {
        let startup = &self.settings.startup;
        ensure!(
            taken.len() <= 2 && (taken.is_empty() || startup.take_service.is_some()),
            "only the cluster IPs of take-service can be taken"
        );
        let cluster_dns: Vec<_> = cluster_dns
            .iter()
            .map(|&address| (address, 53).into())
            .collect();
        let listen = startup.listen(&cluster_dns, taken)?;
        startup
            .node(&listen, &cluster_dns, &self.settings.answers.allow)
            .context("node-setup is off")
    }
}

/// The settings file's text, and its folder.
fn read_config(flags: &Flags) -> Option<(String, PathBuf)> {
    // A pipe can be read only once, and the server needs it.
    let path = flags.config().filter(|path| path.is_file())?;
    Some((read_text(&path).ok()?, path.parent()?.to_owned()))
}

/// The files that the settings name.
pub struct NamedFiles {
    /// It names more.
    pub corefile: Option<PathBuf>,
    pub others: HashSet<PathBuf>,
}

pub fn named_files(flags: &Flags) -> NamedFiles {
    let file =
        read_config(flags).and_then(|(text, folder)| SettingsFile::parse(&text, &folder).ok());
    let file = file.unwrap_or_default();
    let Settings { answers, route, .. } =
        Settings::from_layers(&[&file.settings, &flags.0]).unwrap_or_default();
    let mut files = HashSet::from([answers.resolv_conf]);
    files.extend(answers.hosts_file);
    files.extend(
        answers
            .kube_dns_config
            .iter()
            .flat_map(|folder| kube_dns::files(folder)),
    );
    files.extend(route.tls_ca);
    let of_routes = file
        .routes
        .iter()
        .filter_map(|route| route.settings.get("tls-ca"));
    files.extend(of_routes.flatten().map(PathBuf::from));
    NamedFiles {
        corefile: answers.corefile,
        others: files,
    }
}
