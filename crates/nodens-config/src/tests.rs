//! Settings files, from their text to what they come to.

use std::fmt::Write as _;
use std::path::Path;
use std::sync::Arc;

use crate::declare::Layer;
use crate::text::WithText;
use crate::{ActiveSettings, Flags, Machine};

fn load(text: &str) -> Result<ActiveSettings, String> {
    let flags = Flags(Layer::from([("config", vec!["nodens.yaml".to_owned()])]));
    let settings = ActiveSettings::load(
        flags,
        Machine::Elsewhere,
        &mut WithText(Path::new("nodens.yaml"), text),
    );
    settings.map_err(|error| format!("{error:#}"))
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).fold(String::new(), |mut text, n| {
        writeln!(text, "  {}", line(n)).unwrap();
        text
    })
}

/// The first upstream and the `max-ttl` of the route for exactly this zone.
fn route(settings: &ActiveSettings, zone: &str) -> Option<(String, u32)> {
    let mut routes = settings.config.forward.routes.iter();
    let route = routes.find(|route| route.zone == zone.parse().unwrap())?;
    Some((
        route.upstreams[0].address.ip().to_string(),
        route.cache.max_ttl,
    ))
}

#[test]
fn of_the_keys_that_give_one_zone_the_most_specific_prevails_in_any_order() {
    let mut keys = [
        "10.0.0.0/14: {upstream: 192.0.2.1, max-ttl: 7}",
        "10.2.0.0/15: 192.0.2.2",
        "3.10.in-addr.arpa: 192.0.2.3",
    ];
    for _ in 0..2 {
        let settings = load(&format!("routes:\n  {}", keys.join("\n  "))).unwrap();
        for (second, upstream) in [(0, 1), (1, 1), (2, 2), (3, 3)] {
            let found = route(&settings, &format!("{second}.10.in-addr.arpa"));
            assert_eq!(found, Some((format!("192.0.2.{upstream}"), 7)));
        }
        assert_eq!(settings.config.forward.routes.len(), 5);
        keys.reverse();
    }
}

#[test]
fn a_mistyped_network_gets_a_warning_with_its_line() {
    let settings = load("routes:\n  172.16/16: 192.0.2.1").unwrap();
    let [warning] = &settings.config.warnings[..] else {
        panic!("{:?}", settings.config.warnings);
    };
    assert!(warning.starts_with("nodens.yaml, line 2: 172.16/16: this route is never used"));
    let twice = load("routes:\n  10.0.0.0/8: refuse\n  10.1.1.1/8: refuse").err();
    assert!(
        twice
            .unwrap()
            .contains("line 3: 10.1.1.1/8: this zone has a route already")
    );
}

#[test]
fn the_routes_of_a_block_list_share_one_policy_and_need_no_upstreams() {
    let text = "routes:\n".to_owned() + &lines(1000, |n| format!("ad{n}.example: nxdomain"));
    let settings = load(&text).unwrap();
    assert_eq!(Arc::strong_count(&settings.loaded.routes[1].policy), 1000);
    let forward = &settings.config.forward;
    assert_eq!(forward.routes.len(), 1);
    assert!(!forward.rules.forwards(&"x.ad999.example".parse().unwrap()));
    assert!(forward.rules.forwards(&"ad1000.example".parse().unwrap()));
}

/// Each is past a default limit of the YAML parser.
#[test]
fn the_parser_has_no_smaller_limits_than_the_stated_ones() {
    let aliases = "aliases:\n".to_owned() + &lines(130_000, |n| format!("a{n}: b"));
    assert_eq!(
        load(&aliases).unwrap().config.server.rewrites.count(),
        130_000
    );
    let repeats = "routes:\n  first: &r {upstream: refuse}\n".to_owned()
        + &lines(11_000, |n| format!("z{n}: {{<<: *r}}"));
    assert_eq!(load(&repeats).unwrap().loaded.routes.len(), 11_002);
    let comments =
        "upstream:\n".to_owned() + &lines(100, |n| format!("# - 192.0.2.{n}")) + "  - 192.0.2.200";
    assert_eq!(
        route(&load(&comments).unwrap(), ".").unwrap().0,
        "192.0.2.200"
    );
}

#[test]
fn settings_over_a_limit_are_refused_with_that_limit() {
    let upstreams = |count| "upstream:\n".to_owned() + &lines(count, |n| format!("- 192.0.2.{n}"));
    let inheriting = "routes:\n".to_owned() + &lines(4000, |n| format!("z{n}: {{max-ttl: 5}}"));
    let namespaces = "namespaces:\n".to_owned() + &lines(10_001, |n| format!("- n{n}"));
    assert!(load(&upstreams(64)).is_ok());
    for (text, cause) in [
        (upstreams(65), "64 upstreams at most"),
        (upstreams(64) + &inheriting, "over 250,000 upstreams"),
        (
            namespaces,
            "line 1: namespaces: this is over the limit of 10,000",
        ),
    ] {
        let error = load(&text).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
}
