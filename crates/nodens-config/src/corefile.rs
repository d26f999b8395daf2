//! Reading CoreDNS's Corefile, and taking defaults from it. No Corefile keeps the settings from loading.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use nodens_corefile::{Agent, Corefile, Setting, Source};

use crate::declare::{Layer, Value as _};
use crate::file::{FileRoute, SettingsFile};
use crate::settings::Settings;
use crate::text::{Disk, FileSystem};
use crate::values::{Seconds, SmallName, Watch, Zones};

/// The Corefile's folder, on a file system.
pub struct CorefileFolder<'a> {
    folder: &'a Path,
    files: &'a mut dyn FileSystem,
}

impl<'a> CorefileFolder<'a> {
    pub fn new(corefile: &'a Path, files: &'a mut dyn FileSystem) -> Self {
        let folder = corefile.parent().filter(|folder| *folder != "");
        let folder = folder.unwrap_or(Path::new("."));
        Self { folder, files }
    }
}

impl nodens_corefile::Files for CorefileFolder<'_> {
    fn folder(&self) -> &str {
        self.folder.to_str().unwrap_or_default()
    }

    fn read(&mut self, path: &str) -> Option<String> {
        let path = self.folder.join(path);
        // A device or a pipe may never end.
        let is_stream = path.exists() && !path.is_file();
        (!is_stream).then(|| self.files.read(&path).ok())?
    }

    fn list(&mut self, folder: &str) -> Option<Vec<String>> {
        self.files.list(&self.folder.join(folder)).ok()
    }
}

/// What `status` shows of it.
#[derive(Clone)]
pub struct CorefileState {
    pub path: PathBuf,
    /// Of the one in force. `None` if none has ever been read.
    pub digest: Option<u64>,
    /// Why the file, as it is now, is not in force. One that does not exist is no fault.
    pub fault: Option<String>,
}

impl CorefileState {
    pub fn problem(&self) -> Option<String> {
        let instead = match self.digest {
            Some(_) => "the last good one stays",
            None => "outside names go to the cluster's DNS",
        };
        let fault = self.fault.as_ref()?;
        Some(format!(
            "the Corefile cannot be used, so {instead}: {fault}"
        ))
    }
}

#[derive(Clone)]
pub(crate) struct LoadedCorefile {
    pub state: CorefileState,
    pub rules: Arc<Corefile>,
    /// The last good one.
    source: Option<Arc<Source>>,
    /// Those that the operator has not overridden.
    pub defaults: Vec<Setting>,
}

/// What the operator has set, as far as it limits what a Corefile may set.
pub(crate) struct Operator<'a> {
    pub settings: &'a Settings,
    pub file: &'a SettingsFile,
    pub flags: &'a Layer,
    pub has_upstreams: bool,
}

impl Operator<'_> {
    fn sets(&self, key: &str) -> bool {
        self.flags.contains_key(key) || self.file.settings.contains_key(key)
    }

    /// Routes inherit, so a bound of the Corefile's must fit those of every route.
    fn accepts(&self) -> impl Fn(&Setting) -> bool {
        let routes = self.file.routes.iter().map(|route| &*route.settings);
        let layers = routes.chain([self.flags, &self.file.settings]);
        let seconds = |values: &[String]| Some(Seconds::parse(values.first()?).ok()?.0);
        let floors = layers.clone().filter_map(|layer| layer.get("min-ttl"));
        let highest_floor = floors.filter_map(|values| seconds(values)).max();
        let ceilings = layers.clone().filter_map(|layer| layer.get("max-ttl"));
        let lowest_ceiling = ceilings.filter_map(|values| seconds(values)).min();
        move |setting| {
            let fits = match setting.key {
                "max-ttl" => seconds(&setting.values) >= highest_floor,
                "min-ttl" | "max-negative-ttl" | "min-negative-ttl" => {
                    lowest_ceiling.is_none() || seconds(&setting.values) <= lowest_ceiling
                }
                "empty-services" => self.settings.startup.watch == Watch::All,
                _ => true,
            };
            fits && is_valid(setting)
        }
    }
}

/// Whether a settings file could have it.
pub fn is_valid(setting: &Setting) -> bool {
    let declared = Settings::declarations().find(|declared| declared.key == setting.key);
    let is_too_long = |value: &String| Seconds::parse(value).is_ok_and(|time| time.0 > 300);
    declared.is_some_and(|it| setting.values.iter().all(|value| (it.check)(value).is_ok()))
        && !(setting.key == "failure-ttl" && setting.values.iter().any(is_too_long))
}

fn layer<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> Layer {
    let pairs = settings.into_iter().map(|it| (it.key, it.values.clone()));
    pairs.collect()
}

impl LoadedCorefile {
    pub(crate) fn read(
        path: &Path,
        operator: &Operator<'_>,
        files: &mut dyn FileSystem,
        earlier: Option<&Self>,
    ) -> Self {
        let accepts = operator.accepts();
        let agent = Agent {
            domain: &operator.settings.startup.cluster_domain.0,
            has_upstreams: operator.has_upstreams,
            accepts: &accepts,
        };
        let with_rules = |source: Arc<Source>| Ok((Corefile::new(&source, agent)?, Some(source)));
        let file = path.display();
        let (read, is_absent) = match files.read(path) {
            Ok(text) => {
                let source = Source::read(&text, &mut CorefileFolder::new(path, files));
                let read = source.and_then(|source| with_rules(Arc::new(source)));
                (read.map_err(|fault| format!("{file}: {fault}")), false)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                (Err(format!("there is no Corefile at {file}")), true)
            }
            Err(error) => (Err(format!("cannot read {file}: {error}")), false),
        };
        let earlier = earlier.filter(|earlier| earlier.state.path == path);
        let last_good = earlier.and_then(|earlier| earlier.source.clone());
        let fault = read.as_ref().err().cloned();
        let fault = fault.filter(|_| !is_absent || last_good.is_some());
        let (rules, source) = read.unwrap_or_else(|cause| {
            let stand_in = || {
                let doubt = Some(&*cause).filter(|_| !(is_absent && operator.has_upstreams));
                let rules = Corefile::new(&Source::stand_in(agent.domain, doubt), agent);
                (rules.expect("it is within the limits"), None)
            };
            let last_good = last_good.and_then(|source| with_rules(source).ok());
            last_good.unwrap_or_else(stand_in)
        });
        let of_root = rules.root_defaults().into_iter().filter(|it| accepts(it));
        let defaults = rules.cluster_defaults().iter().chain(of_root);
        let defaults = defaults.filter(|setting| !operator.sets(setting.key));
        Self {
            state: CorefileState {
                path: path.to_owned(),
                digest: source.as_ref().map(|source| source.digest),
                fault,
            },
            defaults: defaults.cloned().collect(),
            rules: Arc::new(rules),
            source,
        }
    }

    pub(crate) fn layer(&self) -> Layer {
        layer(&self.defaults)
    }

    /// For the zones in which `cache` is disabled. The agent caches no cluster name anyway.
    pub(crate) fn routes(&self, operator: &Operator<'_>) -> Vec<FileRoute> {
        let accepts = operator.accepts();
        let domains: HashSet<_> = self.rules.cluster_domains().collect();
        let zones = self.rules.uncached_zones().filter(|(zone, off)| {
            !zone.suffixes().any(|above| domains.contains(above))
                && zone
                    .below(&operator.settings.startup.cluster_domain.0)
                    .is_none()
                && off.iter().all(&accepts)
        });
        let route = |(zone, off): (_, &[Setting])| FileRoute {
            zones: Zones::Name(SmallName::new(&zone)),
            line: 0,
            settings: Rc::new(layer(off)),
        };
        zones.map(route).collect()
    }
}

/// The Corefile, and each file and folder that it names as it is now.
pub fn named_by_corefile(corefile: &Path) -> HashSet<PathBuf> {
    struct Noting(HashSet<PathBuf>);

    impl FileSystem for Noting {
        fn read(&mut self, path: &Path) -> std::io::Result<String> {
            self.0.insert(path.to_owned());
            Disk.read(path)
        }

        fn list(&mut self, folder: &Path) -> std::io::Result<Vec<String>> {
            self.0.insert(folder.to_owned());
            Disk.list(folder)
        }
    }

    let mut noting = Noting(HashSet::from([corefile.to_owned()]));
    if corefile.is_file()
        && let Ok(text) = Disk.read(corefile)
    {
        // The server reports a fault, and reads no further than this.
        let _ = Source::read(&text, &mut CorefileFolder::new(corefile, &mut noting));
    }
    noting.0
}
