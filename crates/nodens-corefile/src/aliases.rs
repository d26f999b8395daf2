//! The `aliases`: from rewrites, from templates that give a CNAME, and for further cluster domains.
//!
//! In a Corefile the first rule that matches wins, and in nodens the most specific. The two agree
//! once each rule that an earlier one covers is left out.

use std::collections::HashSet;

use super::caddyfile::Directive;
use super::cluster::Cluster;
use super::draft::Draft;
use super::plugins::{Effect, Intercept, Rewrite};
use super::servers::{Outcome, Server, Servers};
use super::zone::Names;

struct Aliases<'s, 'a> {
    servers: &'s Servers<'a>,
    cluster: &'s Cluster<'a>,
    taken: HashSet<Names>,
}

pub(super) fn translate<'a>(servers: &Servers<'a>, cluster: &Cluster<'a>, draft: &mut Draft<'a>) {
    let mut aliases = Aliases {
        servers,
        cluster,
        taken: HashSet::new(),
    };
    for server in &servers.all {
        let plugins = &server.plugins;
        for (index, rule) in plugins.rewrites.iter().enumerate() {
            let later = &plugins.rewrites[index + 1..];
            let pairs = aliases.of_rewrite(server, rule, later);
            aliases.add(rule.directive, pairs, draft);
        }
        for (index, intercept) in plugins.intercepts.iter().enumerate() {
            let pairs = aliases.of_template(server, intercept, &plugins.intercepts[..index]);
            aliases.add(intercept.directive, pairs, draft);
        }
    }
    for (copy, directive) in &cluster.copies {
        let why = format!(
            "{copy} becomes an alias, so SRV targets and PTRs stay in {}",
            cluster.domain
        );
        draft.remarks.minor(directive, why);
        let pairs = if servers.splits(&Names::Beneath(copy.clone())) {
            Err("another server block has some names of its second domain")
        } else {
            Ok(Names::whole(copy)
                .into_iter()
                .zip(Names::whole(&cluster.domain))
                .collect())
        };
        aliases.add(directive, pairs, draft);
    }
}

/// Names and what they stand for, or why there is no equivalent.
type Pairs = Result<Vec<(Names, Names)>, &'static str>;

impl<'a> Aliases<'_, 'a> {
    fn add(&mut self, directive: &'a Directive, pairs: Pairs, draft: &mut Draft<'a>) {
        let pairs = pairs.inspect_err(|why| draft.remarks.lost(directive, why));
        for (from, to) in pairs.unwrap_or_default() {
            if !self.is_taken(&from) {
                let alias = (from.to_string(), to.to_string().into());
                draft.set_in(directive, &["aliases"], [alias]);
                self.taken.insert(from);
            }
        }
    }

    fn is_taken(&self, names: &Names) -> bool {
        let mut wildcards = names.zone().ancestors().map(Names::Beneath);
        self.taken.contains(names)
            || wildcards.any(|wildcard| wildcard.covers(names) && self.taken.contains(&wildcard))
    }

    fn of_rewrite(&self, server: &Server<'a>, rule: &Rewrite<'a>, later: &[Rewrite<'a>]) -> Pairs {
        let mut pairs = Vec::new();
        for names in &rule.names {
            for from in self.servers.reaching(server, names)? {
                if self.is_taken(&from) {
                    continue;
                }
                let to = rule.target.of(&from).ok_or("the new name is too long")?;
                let mut next = later.iter().flat_map(|rule| &rule.names);
                if rule.continues && next.any(|names| names.overlaps(&to)) {
                    return Err("a later rule rewrites the new name again, and aliases apply once");
                }
                self.check_target(server, &to)?;
                pairs.push((from, to));
            }
        }
        Ok(pairs)
    }

    /// A rewritten name stays in its server block, where an alias goes wherever the new name would.
    fn check_target(&self, server: &Server<'a>, to: &Names) -> Result<(), &'static str> {
        let intercepts = server.plugins.intercepts.iter();
        let mut cnames = intercepts.filter(|rule| matches!(rule.effect, Effect::Cname(_)));
        let mut copies = self.cluster.copies.iter();
        if cnames.any(|rule| rule.names.overlaps(to))
            || copies.any(|(copy, _)| copy.holds(to.zone()))
        {
            return Err("the new name needs an alias itself, and aliases apply once");
        }
        let name = to.zone();
        let is_alike = match (
            self.servers.owner(name),
            server.outcome(name),
            self.servers.outcome(name),
        ) {
            _ if self.servers.splits(to) => false,
            (Some(owner), ..) if std::ptr::eq(owner, server) => true,
            (Some(owner), ..) if has_static(owner, to) || has_static(server, to) => false,
            (_, Outcome::Cluster, Outcome::Cluster) => true,
            (_, Outcome::Forwarded(here), Outcome::Forwarded(there)) => {
                here.settings == there.settings
            }
            _ => false,
        };
        let why = "the new name stays in this server block, where an alias would leave it";
        is_alike.then_some(()).ok_or(why)
    }

    fn of_template(
        &self,
        server: &Server<'a>,
        rule: &Intercept<'a>,
        earlier: &[Intercept<'a>],
    ) -> Pairs {
        let Effect::Cname(target) = &rule.effect else {
            return Ok(Vec::new());
        };
        let to = Names::Exact(target.clone());
        // CoreDNS looks a CNAME's target up from the start.
        let rewrites = self
            .servers
            .owner(target)
            .into_iter()
            .flat_map(|owner| &owner.plugins.rewrites);
        if rule.covers(&to)
            || rewrites
                .flat_map(|rewrite| &rewrite.names)
                .any(|names| names.covers(&to))
        {
            return Err("its target needs an alias itself, and aliases apply once");
        }
        let mut pairs = Vec::new();
        for from in self.servers.reaching(server, &rule.names)? {
            let mut answering = earlier
                .iter()
                .filter(|other| other.effect != Effect::NoAaaa);
            if answering.clone().any(|other| other.covers(&from)) {
                continue;
            }
            if answering
                .any(|other| !matches!(other.effect, Effect::Cname(_)) && from.covers(&other.names))
            {
                return Err("an earlier rule has some of its names, which an alias would take too");
            }
            pairs.push((from, to.clone()));
        }
        Ok(pairs)
    }
}

/// Whether a template or a host of this block bears on any of `names`.
fn has_static(server: &Server<'_>, names: &Names) -> bool {
    let mut intercepts = server.plugins.intercepts.iter();
    let mut hosts =
        (server.plugins.hosts.iter()).flat_map(|hosts| hosts.inline.iter().chain(&hosts.in_file));
    intercepts.any(|rule| rule.covers(names) || names.covers(&rule.names))
        || hosts.any(|(name, _)| names.covers(&Names::Exact(name.clone())))
}
