//! The exports that came after 0.2.0. This only has to compile.
#![allow(dead_code, reason = "the names are only named")]

use std::sync::Arc;
use std::time::{Duration, Instant};

use nodens_forward::{Fallback, ForwardConfig, Forwarder, RouteSpec, Served, UpstreamReport, Via};
use nodens_kube::{Api, ApiError, Exec, Reflector, UserClient};
use nodens_server::{
    QueryEvent, Rewrites, Server, ServerConfig, SpecialNames, Subscription, Totals, Trace,
    TraceMode,
};
use nodens_wire::{
    AddressSet, Answer, AnswerKind, ExtendedError, Full, Name, Query, Question, Rcode, Reason,
    Record, Rejection, Reply, Transport, Type,
};
use nodens_zone::{OverBudget, Service, ZoneConfig, ZoneNode};

use super::exports::{any, is};

fn wire() {
    is::<fn(Reason) -> &'static str>(Reason::label);
    is::<fn(Reason) -> &'static str>(Reason::text);
    is::<fn(Reason) -> Option<Rcode>>(Reason::rcode);
    is::<fn(Reason, Rcode) -> ExtendedError<'static>>(Reason::extended_error);
    is::<&[Reason]>(Reason::ALL);
    is::<fn(Rejection) -> Reason>(Rejection::reason);
    is::<AnswerKind>(any::<Answer>().completeness);
    is::<fn(&Answer) -> bool>(Answer::is_referral);
    is::<Option<ExtendedError<'_>>>(any::<&Answer>().extended_errors().next());
    is::<fn(&Question, u16) -> Vec<u8>>(Question::encode_without_recursion);
    is::<fn(&[u8]) -> Option<AddressSet>>(AddressSet::find);
    is::<fn(AddressSet, &mut [u8], u32)>(AddressSet::rotate);
    let query = any::<&Query<'_>>();
    is::<bool>(query.asks_for_identity());
    let mut reply = Reply::with_max_udp(query, Transport::Udp, 0_u16, any());
    is::<bool>(reply.has_overflowed());
    reply.push_identity("");
    reply.finish_with(Rcode::NOERROR, any::<&Answer>().extended_errors(), "");
}

fn zone() {
    let push = |_: Record<'_>| Err(Full);
    let node = any::<ZoneNode<'_>>();
    is::<Result<bool, OverBudget>>(node.try_records(&Name::ROOT, Type::A, 0_u32, push));
}

async fn forward() {
    is::<fn(&Forwarder, ForwardConfig)>(Forwarder::configure);
    is::<fn(&Forwarder)>(Forwarder::probe_upstreams);
    is::<fn(&Forwarder, &Question, Via, Reason, Instant) -> Served>(Forwarder::stale_or_failure);
    let forwarder = any::<Arc<Forwarder>>();
    is::<Served>(
        forwarder
            .resolve_for_client(any(), Via::Routes, Fallback::None, None, ())
            .await,
    );
    is(Fallback::Snapshot);
    is::<fn(Reason) -> Served>(Served::failure);
    is::<fn(&Served) -> Option<Reason>>(Served::reason);
    is::<fn(&Served) -> Duration>(Served::cacheable_for);
    is::<fn(&Served) -> bool>(Served::rotates);
    is::<bool>(any::<RouteSpec>().rotate);
}

fn server() {
    is::<fn(&Server) -> Arc<ServerConfig>>(Server::config);
    is::<fn(&Server, ServerConfig)>(Server::set_config);
    is::<fn(&Server) -> Subscription>(Server::queries);
    let config = any::<ServerConfig>();
    is::<(ZoneConfig, Arc<Rewrites>)>((config.rules, config.aliases));
    is::<SpecialNames>(SpecialNames::except([&Name::ROOT]));
    is::<fn(&QueryEvent) -> bool>(QueryEvent::is_drop);
    is::<[Option<Reason>; 2]>([any::<QueryEvent>().reason, any::<Trace>().reason]);
    is([TraceMode::Ask, TraceMode::Spare]);
}

fn for_the_settings_of_a_corefile() {
    use nodens_server::{Dns64Prefix, EventFilter, RouteAction, RouteRule, RouteRules};
    use nodens_zone::{
        Kind, LabelSet, Object, Selection, Selector, Slice, TrafficDistribution, Zone,
    };

    is::<fn(&mut Rewrites, &Name, Name)>(Rewrites::add_wildcard);
    is::<fn(&Server, EventFilter) -> Subscription>(Server::queries_that_pass);
    is([
        RouteAction::Forward,
        RouteAction::Nxdomain,
        RouteAction::Refuse,
    ]);
    is::<Option<Dns64Prefix>>(RouteRule::PLAIN.dns64);
    is::<Option<(&[u8], RouteRule)>>(RouteRules::new([(&Name::ROOT, any())]).find(any()));
    is::<Selector>(Selection::default().service_labels);
    is::<fn(&[Selector]) -> Selector>(Selector::all_of);
    is(Object::namespace_with_labels("", LabelSet::new([("", "")])));
    is::<fn(Object, Option<&str>) -> Object>(Object::seen_from);
    is::<fn(Service, LabelSet) -> Service>(Service::with_labels);
    is::<fn(Service, Option<TrafficDistribution>) -> Service>(Service::with_distribution);
    is::<Service>(any::<Service>().with_external(any(), any()).imported());
    is::<fn(Slice, &str, &str) -> Slice>(Slice::with_import);
    is::<bool>(Kind::ServiceImport.is_optional() && any::<Zone>().has_imports());
    is::<Option<&Name>>(any::<&ZoneConfig>().domain_of(any()));
    is(nodens_kube::read_files_on(any(), Some("")));
    is(Reflector::start_on(None, any(), any(), any(), any(), any()));
    is::<fn(&Reflector, bool)>(Reflector::watch_imports);
    is::<fn(&Reflector) -> Option<String>>(Reflector::import_problem);
}

async fn for_the_commands() -> Result<(), ApiError> {
    let api = Api::in_context(None, Some(""), None).await.unwrap();
    let client = UserClient::new(&api)?;
    is::<serde_json::Value>(client.get("").await?);
    is::<Vec<()>>(client.list("", Some(""), Some(""), |_| ()).await?);
    is::<u64>(client.count("").await?);
    let mut exec: Exec = client.exec("", "", "", &[""], b"").await?;
    is::<Option<String>>(exec.next_line().await?);
    is::<fn(&Reflector) -> Option<Duration>>(Reflector::since_contact);
    is::<fn(&Forwarder) -> Vec<UpstreamReport>>(Forwarder::upstreams);
    is::<fn(Service, bool) -> Service>(Service::with_selector);
    let Totals { queries, failures } = any::<&Server>().totals();
    is::<[u64; 2]>([queries, failures]);
    let findings = any::<nodens_node::Status>().findings;
    is::<[Vec<String>; 3]>([findings.fail_open, findings.take_service, findings.warnings]);
    is::<fn(&nodens_node::NodeConfig) -> bool>(
        nodens_node::NodeConfig::has_every_address_of_the_node,
    );
    Ok(())
}

async fn for_the_watch_and_the_tallies() {
    use nodens_server::{EventFilter, Names};
    use nodens_zone::{Change, Feed, Index};

    let mut index = Index::headless_only();
    for feed in [Feed::Main, Feed::Unmanaged] {
        index.apply_from(feed, any::<Change>());
    }
    index.forget_imports();
    let mut subscription = any::<&Server>().queries_that_pass(EventFilter::default());
    for names in [Names::Apart, Names::Together] {
        is::<Result<Vec<(QueryEvent, u64)>, u64>>(subscription.next_tally(names).await);
    }
    is::<fn()>(nodens_server::ask_for_short_slices);
    is::<fn(&ZoneConfig, &Name) -> bool>(ZoneConfig::is_extension);
    is::<bool>(any::<ZoneNode<'_>>().is_only_a_parent());
    is::<fn(&str) -> Result<(), String>>(nodens_config::try_settings);
}
