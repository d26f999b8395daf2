//! The plugins of one server block, each read into what it does.
//!
//! A reader that returns an error has found no equivalent, and the error says why.

mod acl;
mod cache;
mod dns64;
mod forward;
mod hosts;
mod kubernetes;
mod log;
mod rewrite;
mod template;

use std::net::IpAddr;

pub(super) use self::acl::AllowList;
pub(super) use self::cache::Cache;
pub(super) use self::dns64::Dns64;
pub(super) use self::forward::Forward;
pub(super) use self::hosts::Hosts;
pub(super) use self::kubernetes::{External, Kubernetes};
pub(super) use self::log::Log;
pub(super) use self::rewrite::Rewrite;
use super::caddyfile::Directive;
use super::draft::Draft;
use super::files::Files;
use super::translation::Fault;
use super::zone::{Names, Zone, Zones};

type Read<T> = Result<T, &'static str>;

const NO_SUCH_OPTION: &str = "nodens has no equivalent of this option";

/// In one server block. They are tried in turn for each zone and host.
const MAX_RULES: usize = 1000;
/// An option's value is copied to every zone of its block.
const MAX_WORD_BYTES: usize = 1024;

/// What nodens does anyway, or has no use for.
const BUILT_IN: [&str; 15] = [
    "bind",
    "cancel",
    "debug",
    "errors",
    "health",
    "loop",
    "metadata",
    "minimal",
    "multisocket",
    "pprof",
    "prometheus",
    "ready",
    "reload",
    "root",
    "timeouts",
];

/// What no lookup of a client's depends on, and what nodens has in its place.
const SIDELINES: [(&str, &str); 6] = [
    ("any", "nodens answers ANY with one set of records"),
    ("chaos", "nodens answers id.server alone, with its own name"),
    ("dnstap", "nodens has `tail` and query-log in its place"),
    ("local", "nodens has its own list of special-use names"),
    ("nsid", "nodens gives its version and its node's name"),
    ("trace", "nodens has `tail` and query-log in its place"),
];

#[derive(Default)]
pub(super) struct Plugins<'a> {
    pub logs: Vec<Log<'a>>,
    pub dns64: Option<Dns64<'a>>,
    pub rewrites: Vec<Rewrite<'a>>,
    continuing_rewrites: usize,
    pub allow_lists: Vec<AllowList<'a>>,
    pub cache: Option<Cache<'a>>,
    /// In the order in which they are tried.
    pub intercepts: Vec<Intercept<'a>>,
    pub hosts: Option<Hosts<'a>>,
    pub external: Option<External<'a>>,
    pub kubernetes: Option<Kubernetes<'a>>,
    pub forwards: Vec<Forward<'a>>,
    pub bufsize: Option<(u16, &'a Directive)>,
    pub autopath: Option<&'a Directive>,
    /// It has a plugin that is not understood, and that may answer what the others leave.
    pub has_unknown: bool,
}

/// A rule of `acl` or `template`. These answer before `hosts` and `kubernetes` are asked.
pub(super) struct Intercept<'a> {
    pub directive: &'a Directive,
    /// [`Effect::Block`] and [`Effect::NoAaaa`] become routes, so they take the whole of its zone.
    pub names: Names,
    pub effect: Effect,
}

#[derive(Clone, PartialEq)]
pub(super) enum Effect {
    /// `nxdomain` or `refuse`.
    Block(&'static str),
    NoAaaa,
    /// Of one family.
    Addresses(Vec<IpAddr>),
    Cname(Zone),
}

impl<'a> Intercept<'a> {
    fn each(directive: &'a Directive, zones: &Zones, effect: &Effect) -> Vec<Self> {
        let intercept = |zone: &Zone| Self {
            directive,
            names: Names::Beneath(zone.clone()),
            effect: effect.clone(),
        };
        zones.iter().map(intercept).collect()
    }

    pub(super) fn covers(&self, names: &Names) -> bool {
        match self.effect {
            Effect::Block(_) | Effect::NoAaaa => self.names.zone().holds(names.zone()),
            Effect::Addresses(_) | Effect::Cname(_) => self.names.covers(names),
        }
    }
}

/// The zones that a plugin answers, and those in which it passes on a name that it lacks.
#[derive(Default)]
pub(super) struct Scope {
    pub zones: Zones,
    fallthrough: Zones,
}

impl Scope {
    fn read(
        plugin: &Directive,
        named: &[&str],
        default: &Zones,
        draft: &mut Draft<'_>,
    ) -> Read<Self> {
        let zones = draft.zones(named, default)?;
        let mut options = plugin.block.iter();
        let fallthrough = match options.rfind(|option| option.name() == "fallthrough") {
            Some(option) => draft.zones(&option.arguments(), &[Zone::ROOT].into())?,
            None => Zones::new(),
        };
        Ok(Self { zones, fallthrough })
    }

    /// Whether no later plugin sees `name`.
    pub(super) fn ends(&self, name: &Zone) -> bool {
        name.is_in(&self.zones) && !name.is_in(&self.fallthrough)
    }
}

impl<'a> Plugins<'a> {
    pub(super) fn read(
        block: &'a Directive,
        zones: &Zones,
        files: &Files,
        draft: &mut Draft<'a>,
    ) -> Result<Self, Fault> {
        let mut plugins = Self::default();
        let mut directives: Vec<_> = block.block.iter().collect();
        // `rewrite` and `acl` add intercepts too, and run before `template`.
        directives.sort_by_key(|directive| directive.name() == "template");
        for directive in directives {
            if let Err(why) = plugins.add(directive, zones, files, draft) {
                plugins.has_unknown = true;
                draft.remarks.lost(directive, why);
            }
            let rules = plugins.forwards.len()
                + plugins.intercepts.len()
                + plugins.allow_lists.len()
                + plugins.logs.len()
                + plugins.continuing_rewrites;
            if rules > MAX_RULES {
                let cause = format!("this server block is over the limit of {MAX_RULES} rules");
                return Err(Fault::new(block.line, cause));
            }
        }
        Ok(plugins)
    }

    fn add(
        &mut self,
        directive: &'a Directive,
        zones: &Zones,
        files: &Files,
        draft: &mut Draft<'a>,
    ) -> Read<()> {
        let mut words = directive.block.iter().flat_map(|option| &option.words);
        if words.any(|word| word.len() > MAX_WORD_BYTES) {
            return Err("one of its options has a word of more than 1024 bytes");
        }
        let lower_case = directive.lower_case();
        match lower_case.words()[..] {
            ["acl", ..] => acl::read(directive, zones, self, draft)?,
            ["cache", ..] => once(&mut self.cache, || Cache::read(directive, zones, draft))?,
            ["dns64", ..] => once(&mut self.dns64, || Dns64::read(directive, draft))?,
            ["forward", ..] => self.forwards.push(Forward::read(directive, draft)?),
            ["hosts", ..] => once(&mut self.hosts, || {
                Hosts::read(directive, zones, files, draft)
            })?,
            ["k8s_external", ..] => {
                once(&mut self.external, || {
                    External::read(directive, zones, draft)
                })?;
            }
            ["kubernetes", ..] => {
                once(&mut self.kubernetes, || {
                    Kubernetes::read(directive, zones, draft)
                })?;
            }
            ["log", ..] => match Log::read(directive, draft) {
                Ok(log) => self.logs.push(log),
                Err(why) => draft.remarks.minor(directive, why),
            },
            ["rewrite", ..] => rewrite::read(directive, self, draft)?,
            ["template", ..] => self
                .intercepts
                .extend(template::read(directive, zones, draft)?),
            ["bufsize"] => self.bufsize = Some((1232, directive)),
            ["bufsize", size] => {
                self.bufsize = Some((size.parse().or(Err("this is no size"))?, directive));
            }
            ["autopath", .., "@kubernetes"] => self.autopath = Some(directive),
            ["autopath", ..] => {
                let why = "search-shortcut follows each pod's own search list, and no file's";
                draft.remarks.minor(directive, why);
            }
            ["loadbalance"] | ["loadbalance", "round_robin"] if directive.block.is_empty() => {}
            ["loadbalance", ..] => return Err("nodens rotates addresses, and prefers none"),
            [plugin, ..] if BUILT_IN.contains(&plugin) => {}
            _ => {
                let name = directive.name();
                let sideline = SIDELINES.iter().find(|(plugin, _)| *plugin == name);
                let (_, why) = sideline.ok_or("nodens has no equivalent of this plugin")?;
                draft.remarks.minor(directive, why);
            }
        }
        Ok(())
    }
}

fn once<T>(slot: &mut Option<T>, read: impl FnOnce() -> Read<T>) -> Read<()> {
    if slot.is_some() {
        return Err("the block has this plugin already, and only the first is translated");
    }
    *slot = Some(read()?);
    Ok(())
}
