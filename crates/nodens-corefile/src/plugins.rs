//! Reading a server block's plugins into its rules. A reader gives `None` for what it does not understand.

mod cache;
mod forward;
mod hosts;
mod kubernetes;
mod rewrite;
mod template;

use nodens_wire::Type;

pub(crate) use self::cache::Cache;
pub(crate) use self::forward::Forward;
pub(crate) use self::kubernetes::Kubernetes;
use crate::acl::Acl;
use crate::block::{Block, Effect, Rule};
use crate::caddyfile::{Directive, Line, has_variable};
use crate::pattern::Pattern;
use crate::source::Source;
use crate::zones::Zones;

/// A value that a Corefile gives one of nodens's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub key: &'static str,
    pub values: Vec<String>,
    pub line: Line,
}

impl Setting {
    fn new(key: &'static str, value: impl Into<String>, directive: &Directive) -> Self {
        Self {
            key,
            values: vec![value.into()],
            line: directive.line.clone(),
        }
    }
}

/// These change no answer that a pod's lookup ends with.
const HARMLESS: [&str; 31] = [
    "autopath",
    "bind",
    "bufsize",
    "cancel",
    "chaos",
    "debug",
    "dnstap",
    "errors",
    "geoip",
    "grpc_server",
    "health",
    "https",
    "https3",
    "log",
    "loop",
    "metadata",
    "minimal",
    "multisocket",
    "nsid",
    "on",
    "pprof",
    "prometheus",
    "proxyproto",
    "quic",
    "ready",
    "reload",
    "root",
    "timeouts",
    "tls",
    "trace",
    "transfer",
];

/// All but the first two are external plugins.
const FOR_EACH_CLIENT: [&str; 6] = [
    "view",
    "whoami",
    "firewall",
    "opa",
    "themis",
    "multitenancy",
];

impl Block {
    pub(crate) fn read(server: &Directive, zones: Zones, source: &Source) -> Self {
        let mut block = Self {
            line: server.line.clone(),
            zones,
            ..Self::default()
        };
        let mut unread_rewrite = None;
        for directive in &server.block {
            let name = directive.name();
            if HARMLESS.contains(&&*name) {
                continue;
            }
            let is_understood = !directive.all_words().any(has_variable)
                && block.add(directive, server, source).is_some();
            if !is_understood
                && name == "rewrite"
                && directive
                    .all_words()
                    .any(|it| it.eq_ignore_ascii_case("name"))
            {
                unread_rewrite = Some(directive.line.clone());
            }
            let everything = || Rule::new(&directive.line, &block.zones);
            match &*name {
                _ if is_understood => {}
                // A list that is not applied would be lifted.
                _ if name == "acl" || FOR_EACH_CLIENT.contains(&&*name) => {
                    block.for_each_client.get_or_insert(directive.line.clone());
                }
                // These are known to touch cluster names too.
                "rewrite" | "template" | "kubernetes" => block.before_kubernetes.push(everything()),
                _ => block.unknown.push(everything()),
            }
        }
        // It may lead to a name that an `acl` guards.
        let unread_rewrite = unread_rewrite.filter(|_| block.has_acl_for_some_clients());
        block.for_each_client = block.for_each_client.or(unread_rewrite);
        (block.after_kubernetes).sort_by_key(|rule| matches!(rule.effect, Effect::Forward(_)));
        block
    }

    fn add(&mut self, directive: &Directive, server: &Directive, source: &Source) -> Option<()> {
        let arguments = directive.arguments();
        let line = &directive.line;
        let within = |words: &[&str]| Some(Rule::new(line, &Zones::parse(words, &self.zones)?));
        let of_type = |qtype| Rule {
            qtype: Some(qtype),
            ..Rule::new(line, &self.zones)
        };
        match directive.name().as_str() {
            "acl" => self.acls.push(Acl::read(directive, &self.zones)?),
            "cache" => self.cache = Some(Cache::read(directive, &self.zones)?),
            "forward" => self.after_kubernetes.push(forward::read(directive)?),
            "hosts" => hosts::read(directive, server.has("root"), source, self)?,
            "kubernetes" => self.kubernetes = Some(Kubernetes::read(directive, &self.zones)?),
            "rewrite" => rewrite::read(directive, self)?,
            "template" => template::read(directive, self)?,
            "auto" | "etcd" | "secondary" => self.after_kubernetes.push(within(&arguments)?),
            "file" => self.after_kubernetes.push(within(arguments.get(1..)?)?),
            "grpc" => self.after_kubernetes.push(within(arguments.get(..1)?)?),
            "dnssec" | "k8s_external" => self.before_kubernetes.push(within(&arguments)?),
            "any" => self.before_kubernetes.push(of_type(Type::ANY)),
            "dns64" => {
                self.before_kubernetes.push(of_type(Type::AAAA));
                self.for_one_family = (!directive.has("allow_ipv4")).then(|| line.clone());
            }
            "local" => {
                let zones = ["localhost", "0.0.0.0/8", "127.0.0.0/8", "255.0.0.0/8"];
                let prefixed = Rule {
                    pattern: Pattern::new("prefix", "localhost"),
                    ..within(&[])?
                };
                self.before_kubernetes.extend([within(&zones)?, prefixed]);
            }
            // Its other modes drop addresses, or put some first.
            "loadbalance" => {
                let is_plain = matches!(&*directive.keywords(), "" | "round_robin");
                (is_plain && directive.block.is_empty()).then_some(())?;
            }
            _ => return None,
        }
        Some(())
    }
}

/// The zones in which a plugin passes on a name that it does not have.
fn fallthrough(plugin: &Directive) -> Option<Zones> {
    let mut options = plugin.block.iter();
    match options.rfind(|option| option.name() == "fallthrough") {
        Some(option) => Zones::parse(&option.arguments(), &Zones::root()),
        None => Some(Zones::default()),
    }
}
