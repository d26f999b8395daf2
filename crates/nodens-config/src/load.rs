//! Reading every input once, and laying them over each other.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use nodens_resolve::Rewrites;
use nodens_wire::Name;

use crate::corefile::{LoadedCorefile, Operator};
use crate::declare::Layer;
use crate::digest::Digest;
use crate::file::SettingsFile;
use crate::flags::Flags;
use crate::hosts::LoadedHosts;
use crate::routes::{self, Route};
use crate::settings::{Settings, StartupSettings};
use crate::sources::kube_dns::KubeDns;
use crate::sources::resolv_conf::ResolvConf;
use crate::text::Files;
use crate::values::Destination;

pub(crate) struct Loaded {
    pub settings: Settings,
    pub routes: Vec<Route>,
    pub hosts: LoadedHosts,
    pub corefile: Option<LoadedCorefile>,
    /// Whether the operator's own settings take names from the cluster.
    pub hides_cluster_names: bool,
    pub aliases: Arc<Rewrites>,
    /// What the file says for settings that are read at start-up only, unless a flag overrides it.
    pub startup: Layer,
    /// The same for the other settings.
    pub live: Layer,
    pub node_search: Vec<Name>,
    pub warnings: Vec<String>,
    /// The settings file and the hosts files, each with whether it held nothing at all.
    pub is_blank: BTreeMap<PathBuf, bool>,
    /// Of all but `startup`, since those in force may be older.
    pub digest: Digest,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Machine {
    Node,
    /// This machine's resolv.conf says nothing about a node's.
    Elsewhere,
}

impl Loaded {
    /// Flags override the file, which overrides the `kube-dns` ConfigMap, which overrides the
    /// Corefile and resolv.conf.
    pub(crate) fn read(
        flags: &Flags,
        machine: Machine,
        files: &mut Files<'_>,
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let mut is_blank = BTreeMap::new();
        let mut read = |path: &Path| {
            let text = files.read(path)?;
            is_blank.insert(path.to_owned(), text.trim().is_empty());
            anyhow::Ok(text)
        };
        let given = &flags.0;
        let path = flags.config().unwrap_or_default();
        let mut file = SettingsFile::default();
        if given.contains_key("config") {
            file = SettingsFile::parse(&read(&path)?, path.parent().unwrap_or(&path))
                .map_err(|fault| fault.in_file(&path))?;
        }
        if let (Some(own), Some(files)) = (given.get("rollout-id"), file.settings.get("rollout-id"))
        {
            ensure!(
                own == files,
                "{} belongs to another rollout than this agent",
                path.display()
            );
        }
        flags.drop_overridden(&mut file.settings);
        let mut settings = Settings::from_layers(&[&file.settings, given])?;

        let hosts_files: Vec<_> = (settings.answers.hosts_file.iter())
            .map(|path| Ok((path.as_path(), read(path)?)))
            .collect::<Result<_>>()?;
        let earlier_hosts = earlier.map(|earlier| &earlier.hosts);
        let hosts = std::mem::take(&mut file.hosts).finish(&hosts_files, earlier_hosts)?;

        let folder = settings.answers.kube_dns_config.as_deref();
        let kube_dns = folder
            .map(|folder| KubeDns::read(folder, files))
            .transpose()?
            .unwrap_or_default();
        let hides_cluster_names = settings.answers.hides_cluster_names();
        let operator = Operator {
            settings: &settings,
            file: &file,
            flags: given,
            has_upstreams: !(settings.route.upstream.is_empty() && kube_dns.upstreams.is_empty()),
        };
        let corefile = settings.answers.corefile.as_deref().map(|path| {
            let earlier = earlier.and_then(|earlier| earlier.corefile.as_ref());
            LoadedCorefile::read(path, &operator, files.0, earlier)
        });
        let mut uncached = Vec::new();
        if let Some(corefile) = &corefile {
            uncached = corefile.routes(&operator);
            settings = Settings::from_layers(&[&corefile.layer(), &file.settings, given])?;
        }
        let mut root = settings.route.clone();
        let mut warnings = kube_dns.warnings.clone();
        warnings.extend(
            file.warnings
                .drain(..)
                .map(|warning| warning.in_file(&path).to_string()),
        );
        if root.upstream.is_empty() {
            root.upstream.clone_from(&kube_dns.upstreams);
        }
        let mut conf = ResolvConf::default();
        if machine == Machine::Node {
            let path = &settings.answers.resolv_conf;
            if root.upstream.is_empty() {
                conf = ResolvConf::parse(&files.read(path).context("there is no --upstream")?);
                root.upstream = name_servers(&conf, path, &mut warnings)?;
            } else {
                conf = ResolvConf::parse(&files.read_optional(path)?);
            }
        }
        let in_file = uncached.iter().chain(&file.routes);
        let routes = routes::build(root, &kube_dns.stub_domains, in_file, &path, files)?;

        let is_startup = |key: &&str, _: &mut _| {
            (StartupSettings::declarations().iter()).any(|setting| setting.key == *key)
        };
        let startup = file.settings.extract_if(.., is_startup).collect();
        let mut digest = digest(given, &file, &kube_dns, &hosts);
        if let Some(corefile) = &corefile {
            digest.add(corefile.rules.digest.to_le_bytes());
        }
        Ok(Self {
            settings,
            routes,
            hosts,
            corefile,
            hides_cluster_names,
            aliases: Arc::new(file.aliases),
            startup,
            live: file.settings,
            node_search: conf.search,
            warnings,
            is_blank,
            digest,
        })
    }
}

/// `file` has only the settings that can change live.
fn digest(given: &Layer, file: &SettingsFile, kube_dns: &KubeDns, hosts: &LoadedHosts) -> Digest {
    let mut digest = Digest::default();
    digest.add_settings([&file.settings, given]);
    let routes: BTreeMap<_, _> = (file.routes.iter())
        .map(|route| (route.zones.to_string(), &*route.settings))
        .collect();
    for (zone, settings) in routes {
        digest.add(format!("route {zone}"));
        digest.add_settings([settings]);
    }
    for (from, to) in &file.alias_texts {
        digest.add(format!("alias {from} {to}"));
    }
    digest.add(&kube_dns.text);
    digest.add(hosts.digest.to_le_bytes());
    digest
}

fn name_servers(
    conf: &ResolvConf,
    path: &Path,
    warnings: &mut Vec<String>,
) -> Result<Vec<Destination>> {
    let file = path.display();
    warnings.extend(
        conf.problems
            .iter()
            .map(|problem| format!("{file}, {problem}")),
    );
    ensure!(
        !conf.name_servers.is_empty(),
        "{}; give --upstream",
        warnings
            .last()
            .unwrap_or(&format!("{file} has no nameserver line"))
    );
    Ok(conf.name_servers.clone())
}
