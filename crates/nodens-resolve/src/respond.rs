//! From a query to a reply, or to the one thing that is missing for it.
//!
//! Once that is there, the whole decision is made again with it at hand. So there is one way
//! to a reply, and it always sees the latest zone.

pub(crate) mod corefile;
mod dns64;
mod outside;
mod pointers;
mod policy;
mod search_path;
pub(crate) mod syncing;
#[cfg(test)]
mod tests;
mod write;

use std::cell::{Cell, RefCell};
use std::hash::BuildHasher as _;
use std::net::IpAddr;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use foldhash::quality::FixedState;
use nodens_cache::{Freshness, LocalAnswer, Served, Via};
use nodens_corefile::Line;
use nodens_wire::{
    AddressSet, AnswerKind, ExtendedError, MAX_UDP, Name, Query, Question, Rcode, Reason, Reply,
    Section, Transport, Type,
};
use nodens_zone::{Lookup, OverBudget, Pod, Zone};

use self::syncing::List;
use crate::policy::Judge;
use crate::{Scope, ServerConfig};

/// The most CNAMEs followed for one query.
const MAX_CHAIN: usize = 8;

/// What a reply is made from. The same inputs and query give the same reply.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub zone: &'a Zone,
    pub config: &'a ServerConfig,
    /// What the forwarder can say at once.
    pub cache: &'a dyn Fn(&Question, Via) -> Option<Served>,
    /// What has been fetched for this query so far.
    pub fetched: &'a [(UpstreamQuery, Served)],
    /// A random number, which picks the record that a set starts with.
    pub rotation: u32,
    /// Its address picks the members of a set that does not fit. It is unspecified if `explain` knows none.
    pub client: IpAddr,
    /// The client, if the search shortcut is on and it is known.
    pub pod: Option<&'a Pod>,
    /// `None` if no DNS policy can select the client.
    pub scope: Option<&'a Scope>,
    /// Whether the query has waited long enough to learn who asks. It then gets the strictest reply.
    pub is_overdue: bool,
    /// Gets the name that was really looked up, if an alias, a CNAME or the shortcut led to another.
    pub target: Option<&'a Cell<Option<Name>>>,
    pub recorder: Option<&'a RefCell<Recorder>>,
}

/// A question for the forwarder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UpstreamQuery {
    pub question: Question,
    pub via: Via,
    pub local_answer: LocalAnswer,
}

pub enum Action {
    /// The reply is in the buffer.
    Reply {
        verdict: Verdict,
        /// Refreshes the cache, with nobody waiting.
        prefetch: Option<Box<UpstreamQuery>>,
    },
    Fetch(Missing),
}

/// What a query must wait for.
#[derive(Clone, Debug)]
pub enum Missing {
    Answer(Box<UpstreamQuery>),
    /// If it does not come within [`crate::MAX_SYNC_WAIT`], the query fails with [`Reason::SyncTimeout`].
    List(List),
    /// Which pod has sent the query, since its reply depends on that.
    Client,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub rcode: Rcode,
    pub source: Source,
    /// Set for every failure and every stale answer.
    pub reason: Option<Reason>,
    /// What a DNS policy has done with the name, or would do.
    pub by_policy: Option<Reason>,
    /// For how long the same query from any client with the same [`Scope::key`] will get the same reply. For [`Source::Zone`],
    /// that holds only until the zone changes.
    pub cacheable_for: Duration,
    /// Whether the reply's addresses are rotated, and so each copy's must be.
    pub rotates: bool,
}

impl Verdict {
    pub fn new(rcode: Rcode, source: Source) -> Self {
        Self {
            rcode,
            source,
            reason: None,
            by_policy: None,
            cacheable_for: Duration::ZERO,
            rotates: false,
        }
    }

    pub fn failed(reason: Reason, source: Source) -> Self {
        Self {
            reason: Some(reason),
            ..Self::new(reason.rcode().unwrap_or(Rcode::SERVFAIL), source)
        }
    }
}

/// Where the answer came from. After CNAMEs, this is about the last name of the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// The query was turned down.
    Rejected,
    Hosts,
    Zone,
    CachedSuccess,
    CachedNegative,
    Stale,
    Upstream,
    /// A later name on the client's search path.
    Shortcut,
    /// A special-use name, such as `localhost`, or `id.server`.
    Local,
    /// A route that answers by itself.
    Route,
    /// An `acl` in the Corefile.
    Acl,
    /// A DNS policy's list of outside names.
    Policy,
}

/// Where a query went, for `explain`.
#[derive(Default)]
pub struct Recorder {
    pub hops: Vec<Hop>,
    /// The last question for the forwarder.
    pub forwarded: Option<UpstreamQuery>,
    /// The one that stopped the query, or sent it to CoreDNS.
    pub corefile_line: Option<Line>,
    /// What a DNS policy has done, and its name.
    pub policy: Option<(Reason, String)>,
}

/// A name on the way: as the client sees it, and after rewrites.
#[derive(Clone)]
pub struct Hop {
    pub shown: Name,
    pub name: Name,
}

#[inline]
pub fn respond(
    inputs: Inputs<'_>,
    query: &Query<'_>,
    transport: Transport,
    out: &mut Vec<u8>,
) -> Action {
    let config = inputs.config;
    if let Some(rejection) = query.rejection() {
        let verdict = if query.asks_for_identity() {
            identify(config, query, transport, out)
        } else {
            reject(config, query, rejection.reason(), transport, out)
        };
        return Action::Reply {
            verdict,
            prefetch: None,
        };
    }
    let mut reply = Reply::new(query, transport, config.max_udp_size, out);
    let doubt = Cell::new(false);
    let mut resolver = Resolver::new(inputs, &query.question, &mut reply);
    resolver.gives_hints = query.has_edns();
    if let Some(scope) = inputs.scope {
        resolver.judge = scope.judge(false, &doubt);
        resolver.auditor = scope.judge(true, &doubt);
    }
    let mut verdict = loop {
        match resolver.resolve() {
            Break(missing) => return Action::Fetch(missing),
            Continue(_) if resolver.reply.has_overflowed() && !resolver.is_retry => {
                resolver.retry_after_overflow();
            }
            Continue(verdict) => break verdict,
        }
    };
    if doubt.get() && !inputs.is_overdue {
        return Action::Fetch(Missing::Client);
    } else if doubt.get() && inputs.scope.is_some_and(|scope| scope.is_blind) {
        // A denial could be false, and clients cache those.
        let verdict = reject(config, query, Reason::UnknownClient, transport, out);
        return Action::Reply {
            verdict,
            prefetch: None,
        };
    }
    // A name with no records needs no place in an allow-list. The search path makes many.
    let is_needless = |it: &Reason| {
        !resolver.found && matches!(it, Reason::PolicyWouldDeny | Reason::PolicyWouldHide)
    };
    verdict.by_policy = resolver.by_policy.filter(|it| !is_needless(it));
    if config.snapshot_is_stale && resolver.has_used_zone {
        verdict.reason.get_or_insert(Reason::StaleSnapshot);
    }
    let lasts_with_zone = verdict.source == Source::Zone && resolver.is_same_for_all();
    let Resolver {
        prefetch,
        relayed,
        hint,
        ..
    } = resolver;
    let upstreams = relayed
        .iter()
        .flat_map(|served| served.answer().extended_errors());
    let denial = (verdict.source == Source::Policy).then_some(Reason::PolicyDenies);
    let own = (denial.or(verdict.reason)).map(|reason| reason.extended_error(verdict.rcode));
    let hint = hint.map(|text| ExtendedError { code: 0, text });
    reply.finish(
        verdict.rcode,
        upstreams.chain(own).chain(hint),
        &config.identity,
    );
    if verdict.rotates
        && let Some(addresses) = AddressSet::find(out)
    {
        addresses.rotate(out, inputs.rotation);
    }
    if lasts_with_zone {
        verdict.cacheable_for = Duration::from_hours(1);
        verdict.rotates = true;
    }
    Action::Reply { verdict, prefetch }
}

/// Writes a reply that has only a response code, and the reason for it.
pub fn reject(
    config: &ServerConfig,
    query: &Query<'_>,
    reason: Reason,
    transport: Transport,
    out: &mut Vec<u8>,
) -> Verdict {
    let verdict = Verdict::failed(reason, Source::Rejected);
    let error = reason.extended_error(verdict.rcode);
    // A stranger learns neither the version nor the node's name.
    let identity = match reason {
        Reason::NotAllowed => "",
        _ => &config.identity,
    };
    Reply::new(query, transport, MAX_UDP, out).finish(verdict.rcode, [error], identity);
    verdict
}

fn identify(
    config: &ServerConfig,
    query: &Query<'_>,
    transport: Transport,
    out: &mut Vec<u8>,
) -> Verdict {
    let mut reply = Reply::new(query, transport, MAX_UDP, out);
    reply.set_authoritative();
    reply.push_identity(&config.identity);
    reply.finish(Rcode::NOERROR, [], &config.identity);
    Verdict::new(Rcode::NOERROR, Source::Local)
}

/// A value, or what must come before the work can go on.
type OrFetch<T> = ControlFlow<Missing, T>;

#[expect(
    clippy::struct_excessive_bools,
    reason = "each is a fact of its own about the reply"
)]
struct Resolver<'a, 'q> {
    inputs: Inputs<'a>,
    question: &'a Question,
    reply: &'a mut Reply<'q>,
    prefetch: Option<Box<UpstreamQuery>>,
    /// Whether the last name followed had records of the type asked.
    found: bool,
    /// The upstream's answer that the reply ends with, if Extended DNS Errors came with it.
    relayed: Option<Served>,
    /// Whether the reply did not fit, and is being made again by [`Self::retry_after_overflow`].
    is_retry: bool,
    /// Whether an upstream's set was cut to the members that this client gets.
    is_for_one_client: bool,
    has_used_zone: bool,
    has_used_forwarder: bool,
    /// Whether the name that was asked has led to another.
    has_target: bool,
    /// For the policies that are enforced, and for those in audit mode.
    judge: Option<Judge<'a>>,
    auditor: Option<Judge<'a>>,
    by_policy: Option<Reason>,
    gives_hints: bool,
    /// Why the answer is negative.
    hint: Option<&'static str>,
}

/// One name of a CNAME chain.
#[derive(Clone, Copy)]
struct Link<'a> {
    /// The owner of its records in the reply.
    shown: &'a Name,
    /// What is looked up: `shown`, or what that is rewritten to.
    name: &'a Name,
    /// Whether no rewrite or CNAME has led here. Comparing names would not tell, since a chain of
    /// CNAMEs can return to the name that was asked.
    is_as_asked: bool,
    /// Whether it is a static host, which exists whatever is said about its other types.
    is_host: bool,
    /// Whether the client must be answered as if the zone did not have it.
    skips_zone: bool,
    /// The Corefile's line that sends the name to CoreDNS, if the zone does not answer it.
    if_missing: Option<&'a Line>,
}

impl Link<'_> {
    /// NXDOMAIN for one type would make a cache forget a host's addresses too (RFC 2308, 5).
    fn not_found_in(self, source: Source) -> Verdict {
        if self.is_host {
            Verdict::new(Rcode::NOERROR, Source::Hosts)
        } else {
            Verdict::new(Rcode::NXDOMAIN, source)
        }
    }
}

/// The forwarder's answer, and whether it was cached, stale or just fetched.
struct Forwarded {
    served: Served,
    source: Source,
    via: Via,
}

impl Forwarded {
    fn rcode(&self) -> Rcode {
        self.served.answer().rcode
    }
}

/// Whether the answer section has records. In a negative answer, those are the CNAMEs that lead
/// to the missing name.
fn has_answers(served: &Served) -> bool {
    let first = served.answer().records(&Name::ROOT).next();
    first.is_some_and(|(section, _)| section == Section::Answer)
}

impl<'a, 'q> Resolver<'a, 'q> {
    #[inline]
    fn new(inputs: Inputs<'a>, question: &'a Question, reply: &'a mut Reply<'q>) -> Self {
        Self {
            inputs,
            question,
            reply,
            prefetch: None,
            found: false,
            relayed: None,
            is_retry: false,
            is_for_one_client: false,
            has_used_zone: false,
            has_used_forwarder: false,
            has_target: false,
            judge: None,
            auditor: None,
            by_policy: None,
            gives_hints: false,
            hint: None,
        }
    }

    /// Whether the zone and the settings alone decide the reply, apart from the order of its addresses.
    #[inline]
    fn is_same_for_all(&self) -> bool {
        let has_other_sets = self.found && !matches!(self.question.qtype, Type::A | Type::AAAA);
        let may_differ = self.is_retry || self.inputs.config.search_shortcut;
        !(has_other_sets || may_differ || self.has_used_forwarder || self.has_target)
    }

    /// Starts the reply again, with names compressed. If the records still do not fit, each client
    /// must always get the same subset, so the rotation now comes from the client's address.
    /// HAProxy never retries over TCP, and marks a server as down when it vanishes from a reply.
    #[cold]
    fn retry_after_overflow(&mut self) {
        self.reply.retry_compressed();
        self.reply.clear();
        self.is_retry = true;
        let hash = FixedState::default().hash_one(self.inputs.client);
        self.inputs.rotation = (hash >> u32::BITS) as u32;
    }

    #[inline]
    fn resolve(&mut self) -> OrFetch<Verdict> {
        let Inputs { zone, config, .. } = self.inputs;
        if let Some(recorder) = self.inputs.recorder {
            recorder.take();
        }
        let name = &self.question.name;
        let verdict = self.follow(name, 0)?;
        let Some(pod) = self.inputs.pod else {
            return Continue(verdict);
        };
        let is_hidden = |judge: Judge<'_>| {
            judge
                .find(|it| it.hides(name, zone, &config.zone))
                .is_some()
        };
        if verdict.rcode != Rcode::NXDOMAIN
            || !(self.judge.is_some_and(is_hidden)
                || matches!(zone.lookup(&config.zone, name), Lookup::NoSuchName))
        {
            return Continue(verdict);
        }
        if let Some(verdict) = self.shortcut(pod)? {
            return Continue(verdict);
        }
        self.reply.clear();
        self.follow(name, 0)
    }

    /// Answers under the name `shown`, which the client asked for or a CNAME has led to. The order
    /// is the Corefile's `acl`, rewrites, DNS policies, hosts, the Corefile's other rules, and then [`Self::answer`].
    fn follow(&mut self, shown: &Name, cnames: usize) -> OrFetch<Verdict> {
        let config = self.inputs.config;
        self.found = false;
        self.relayed = None;
        self.hint = None;
        if cnames > MAX_CHAIN {
            self.reply.clear();
            return Continue(Verdict::failed(Reason::CnameLoop, Source::Zone));
        }
        let rewritten = (config.rewrites.apply(shown)).or_else(|| self.dns64_reverse(shown));
        let name = rewritten.as_ref().unwrap_or(shown);
        let host = config.hosts.get(name);
        let link = Link {
            shown,
            name,
            is_host: host.is_some(),
            is_as_asked: cnames == 0 && rewritten.is_none(),
            if_missing: None,
            skips_zone: false,
        };
        if let Some(target) = self
            .inputs
            .target
            .filter(|_| self.has_target || !link.is_as_asked)
        {
            target.set((!link.is_as_asked).then(|| name.clone()));
        }
        self.has_target = !link.is_as_asked;
        if let Some(recorder) = self.inputs.recorder {
            recorder.borrow_mut().hops.push(Hop {
                shown: shown.clone(),
                name: link.name.clone(),
            });
        }
        if let Some(verdict) = self.apply_acl(shown, cnames == 0) {
            return Continue(verdict);
        }
        if self.inputs.scope.is_some() {
            if cnames == 0 {
                self.forget_policies();
            }
            if let Some(verdict) = self.apply_policies(link, cnames)? {
                return Continue(verdict);
            }
        }
        if let Some(host) = host.filter(|host| host.decides(self.question.qtype)) {
            self.write_host(shown, host, None);
            return Continue(Verdict::new(Rcode::NOERROR, Source::Hosts));
        }
        self.follow_corefile(link, cnames)
    }

    /// The order is the zone, special-use names, the cache and the routes.
    #[inline]
    fn answer(&mut self, link: Link<'_>, lookup: Lookup<'_>, cnames: usize) -> OrFetch<Verdict> {
        let config = self.inputs.config;
        let Link { shown, name, .. } = link;
        if matches!(lookup, Lookup::NotOurs | Lookup::Unknown)
            && let Some(special) = config.special.get(name)
            && config.zone.domain_of(name).is_none()
        {
            self.write_special(shown, &special);
            return Continue(match special.host {
                Some(_) => Verdict::new(Rcode::NOERROR, Source::Local),
                None => link.not_found_in(Source::Local),
            });
        }
        // A route for the name takes precedence over `fallthrough`.
        if config.routes_missing_name(name) && self.yields_to_route(link, &lookup)? {
            return self.route(link);
        }
        // The cluster's DNS would follow an ExternalName wherever it leads.
        let cut_off = config.cut_off && !config.zone.is_extension(name) && self.judge.is_none();
        if (cut_off || link.if_missing.is_some() || config.falls_through(name))
            && let Some(verdict) = self.ask_cluster_dns(link, &lookup, cut_off)?
        {
            return Continue(verdict);
        }
        self.has_used_zone |= !matches!(lookup, Lookup::Unknown | Lookup::NotOurs);
        match lookup {
            Lookup::Unknown => self.leave_to_cluster_dns(link),
            Lookup::NotOurs => self.route(link),
            Lookup::Found(node) if node.may_lack_pointers() && self.question.qtype == Type::PTR => {
                self.join_pointers(link)
            }
            Lookup::Found(node) => match self.write_node(shown, node) {
                Ok(()) => {
                    self.add_hint(name, true);
                    Continue(Verdict {
                        // After an overflow the subset is fixed for the client, but its order still varies.
                        rotates: self.is_retry,
                        ..Verdict::new(Rcode::NOERROR, Source::Zone)
                    })
                }
                Err(OverBudget) => self.leave_to_cluster_dns(link),
            },
            Lookup::NoSuchName => {
                self.add_hint(name, false);
                self.write_negative(shown, None);
                Continue(link.not_found_in(Source::Zone))
            }
            Lookup::Alias(target) => {
                self.write_cname(shown, target);
                if self.question.qtype == Type::CNAME {
                    Continue(Verdict::new(Rcode::NOERROR, Source::Zone))
                } else {
                    self.follow(target, cnames + 1)
                }
            }
        }
    }

    #[inline]
    fn add_hint(&mut self, name: &Name, exists: bool) {
        if self.gives_hints && !self.found {
            let Inputs { zone, config, .. } = self.inputs;
            self.hint = zone.hint(&config.zone, name, self.question.qtype, exists);
        }
    }

    /// For a name that may be the cluster's, where this snapshot cannot tell.
    fn leave_to_cluster_dns(&mut self, link: Link<'_>) -> OrFetch<Verdict> {
        let forwarded = self.fetch(link, Via::ClusterDns)?;
        self.hold_for_sync(link.name, &forwarded.served)?;
        // What is not the cluster's may be known to a route.
        let has_route = self.inputs.config.routes_missing_name(link.name);
        if forwarded.rcode() == Rcode::NXDOMAIN
            && (has_route || link.name.reversed_address().is_some())
        {
            return self.route(link);
        }
        // The cluster's DNS has failed. The route's records are safe to give, but its negative
        // answer is not, because the name may exist in the cluster.
        if has_route && forwarded.rcode().is_failure() && self.has_routed_records(link)? {
            return self.route(link);
        }
        // An `acl` may refuse the node, and not its pods.
        if forwarded.rcode() == Rcode::REFUSED
            && self.inputs.config.corefile.is_some()
            && !self.inputs.zone.is_synced()
        {
            return Break(Missing::List(List::First));
        }
        let mut verdict = self.relay(link, &forwarded);
        if verdict.rcode == Rcode::SERVFAIL && !self.inputs.zone.is_synced() {
            verdict.reason = Some(Reason::NotSynced);
        }
        Continue(verdict)
    }

    /// Gives the answer of the cluster's DNS, where the settings rank it above the zone's.
    fn ask_cluster_dns(
        &mut self,
        link: Link<'_>,
        lookup: &Lookup<'_>,
        cut_off: bool,
    ) -> OrFetch<Option<Verdict>> {
        let ask = match lookup {
            Lookup::Found(node) => cut_off && !node.is_pod_name(),
            Lookup::Alias(_) => cut_off,
            Lookup::NoSuchName => true,
            // The address may have been given to a pod since.
            Lookup::NotOurs => cut_off && link.name.reversed_address().is_some(),
            Lookup::Unknown => false,
        };
        if !ask {
            return Continue(None);
        }
        let forwarded = self.fetch(link, Via::ClusterDns).map_break(|mut missing| {
            if let Missing::Answer(query) = &mut missing {
                query.local_answer = LocalAnswer::Snapshot;
            }
            missing
        })?;
        let overrides_zone = match forwarded.rcode() {
            Rcode::NOERROR => true,
            Rcode::NXDOMAIN => matches!(lookup, Lookup::Found(_) | Lookup::Alias(_)),
            // A Corefile can say SERVFAIL or REFUSED on purpose.
            _ => {
                let reason = forwarded.served.reason();
                link.if_missing.is_some()
                    && !cut_off
                    && reason.is_some_and(Reason::is_upstreams_reply)
            }
        };
        if let Some(line) = link.if_missing {
            self.record(line);
        }
        if !overrides_zone {
            return Continue(None);
        }
        Continue(Some(self.relay(link, &forwarded)))
    }

    #[inline]
    fn relay(&mut self, link: Link<'_>, forwarded: &Forwarded) -> Verdict {
        if (self.judge.is_some() || self.auditor.is_some())
            && let Some(verdict) = self.screen(link, forwarded)
        {
            return verdict;
        }
        let Forwarded {
            served,
            source,
            via,
        } = forwarded;
        if *via != Via::Routes
            && let Some(verdict) = self.cut_at_acl(link, served)
        {
            return verdict;
        }
        if link.is_host && forwarded.rcode() == Rcode::NXDOMAIN && !has_answers(served) {
            self.write_negative(link.shown, None);
            return link.not_found_in(*source);
        }
        self.write_forwarded(link, served);
        if served.answer().truncated {
            self.reply.set_truncated();
        }
        if served.answer().extended_errors().next().is_some() {
            self.relayed = Some(served.clone());
        }
        Verdict {
            reason: served.reason(),
            rotates: self.found && served.rotates(),
            ..Verdict::new(forwarded.rcode(), *source)
        }
    }

    #[inline]
    fn fetch(&mut self, link: Link<'_>, via: Via) -> OrFetch<Forwarded> {
        if link.is_as_asked {
            return self.fetch_question(self.question, via);
        }
        let renamed = Question {
            name: link.name.clone(),
            ..*self.question
        };
        self.fetch_question(&renamed, via)
    }

    #[inline]
    fn fetch_question(&mut self, question: &Question, via: Via) -> OrFetch<Forwarded> {
        let upstream_query = || UpstreamQuery {
            question: question.clone(),
            via,
            local_answer: LocalAnswer::None,
        };
        self.has_used_forwarder = true;
        if let Some(recorder) = self.inputs.recorder {
            recorder.borrow_mut().forwarded = Some(upstream_query());
        }

        let mut fetched = self.inputs.fetched.iter();
        let fetched = fetched.find(|(done, _)| done.via == via && done.question == *question);
        let mut forwarded = if let Some((_, served)) = fetched {
            Forwarded {
                served: served.clone(),
                source: Source::Upstream,
                via,
            }
        } else if let Some(served) = (self.inputs.cache)(question, via) {
            if served.is_due_for_prefetch() {
                self.prefetch = Some(Box::new(upstream_query()));
            }
            let source = match served.answer().kind {
                AnswerKind::Positive => Source::CachedSuccess,
                AnswerKind::Negative | AnswerKind::Incomplete => Source::CachedNegative,
            };
            Forwarded {
                served,
                source,
                via,
            }
        } else {
            return Break(Missing::Answer(Box::new(upstream_query())));
        };
        if forwarded.served.freshness() == Freshness::Stale {
            forwarded.source = Source::Stale;
        }
        Continue(forwarded)
    }
}
