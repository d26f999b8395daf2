//! Reading every input once, and laying them over each other.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use nodens_resolve::Rewrites;
use nodens_wire::Name;

use crate::digest::Digest;
use crate::file::SettingsFile;
use crate::flags::CommandLine;
use crate::hosts::LoadedHosts;
use crate::inputs::Inputs;
use crate::layer::Layer;
use crate::routes::{self, PendingRoute};
use crate::settings::{Settings, StartupSettings, defaults, flags_of};
use crate::sources::kube_dns::KubeDns;
use crate::sources::resolv_conf::ResolvConf;
use crate::values::Destination;
use crate::yaml::LineError;

pub(crate) struct Loaded {
    pub settings: Settings,
    pub routes: Vec<PendingRoute>,
    pub hosts: LoadedHosts,
    pub aliases: Arc<Rewrites>,
    /// What the file says for settings that are read at start-up only, unless a flag beats it.
    pub startup: BTreeMap<String, Layer>,
    /// The same for the other settings.
    pub live: BTreeMap<String, Layer>,
    pub node_search: Vec<Name>,
    pub warnings: Vec<String>,
    /// The settings file and the hosts files, each with whether it held nothing at all.
    pub is_blank: BTreeMap<PathBuf, bool>,
    /// Of all but `startup`, since those in force may be older.
    pub digest: Digest,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Machine {
    Node,
    /// This machine's resolv.conf says nothing about a node's.
    Elsewhere,
}

pub(crate) fn at(path: &Path) -> impl FnOnce(LineError) -> anyhow::Error {
    move |LineError(line, cause)| anyhow!("{}, line {line}: {cause}", path.display())
}

impl Loaded {
    /// Flags beat the file, which beats the `kube-dns` ConfigMap, which beats resolv.conf.
    pub(crate) fn read(
        flags: &impl CommandLine,
        machine: Machine,
        inputs: &mut Inputs,
        earlier_hosts: Option<LoadedHosts>,
    ) -> Result<Self> {
        let mut is_blank = BTreeMap::new();
        let mut read = |path: &Path| {
            let text = inputs.read(path)?;
            is_blank.insert(path.to_owned(), text.trim().is_empty());
            anyhow::Ok(text)
        };
        let given = flags.given();
        let path: PathBuf = given.get("config").unwrap_or_default();
        let mut file = SettingsFile::default();
        if given.sets("config") {
            file = SettingsFile::parse(&read(&path)?, path.parent().unwrap_or(&path))
                .map_err(at(&path))?;
        }
        file.settings.retain(|flag, _| !given.sets(flag));
        // These two name the cluster in different ways, so either as a flag beats both in the file.
        if given.sets("from") || given.sets("kubeconfig") {
            file.settings.remove("from");
            file.settings.remove("kubeconfig");
        }
        let mut settings: Settings = defaults()?;
        for layer in file.settings.values() {
            layer.lay_over(&mut settings)?;
        }
        flags.lay_over(&mut settings)?;

        let hosts_files: Vec<_> = (settings.answers.hosts_file.iter())
            .map(|path| Ok((path.as_path(), read(path)?)))
            .collect::<Result<_>>()?;
        let hosts = LoadedHosts::build(&file.hosts, &hosts_files, earlier_hosts)?;

        let folder = settings.answers.kube_dns_config.as_deref();
        let kube_dns = folder
            .map(|folder| KubeDns::read(folder, inputs))
            .transpose()?
            .unwrap_or_default();
        let mut root = settings.route.clone();
        let mut warnings = kube_dns.warnings.clone();
        if root.upstream.is_empty() {
            root.upstream.clone_from(&kube_dns.upstreams);
        }
        let mut conf = ResolvConf::default();
        if machine == Machine::Node {
            let path = &settings.answers.resolv_conf;
            let needed = root.upstream.is_empty();
            let text = if needed {
                inputs.read(path).context("there is no --upstream")
            } else {
                inputs.read_optional(path)
            };
            conf = ResolvConf::parse(&text?);
            if needed {
                root.upstream = name_servers(&conf, path, &mut warnings)?;
            }
        }
        let routes = routes::build(
            root,
            &kube_dns.stub_domains,
            &file.routes,
            &path.display().to_string(),
            inputs,
        )?;

        let startup_flags = flags_of::<StartupSettings>();
        let is_startup = |flag: &String, _: &mut Layer| {
            (startup_flags.get_arguments()).any(|arg| arg.get_long() == Some(flag))
        };
        let startup = file.settings.extract_if(.., is_startup).collect();
        let digest = digest(given, &file, &kube_dns, &hosts);
        Ok(Self {
            settings,
            routes,
            hosts,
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
    digest.add_settings(file.settings.values().chain([given]));
    let routes: BTreeMap<_, _> = (file.routes.iter())
        .map(|route| (route.zone.to_string(), &route.settings))
        .collect();
    for (zone, settings) in routes {
        digest.add(format!("route {zone}"));
        digest.add_settings(settings.values());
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
