//! Requests that a captured server might make.

use std::fs;
use std::path::Path;

use clap::{Args as _, Command, FromArgMatches as _};

use super::*;

fn supervisor(folder: &Path, settings: &str) -> Supervisor {
    let config = folder.join("nodens.yaml");
    fs::write(&config, settings).unwrap();
    let words = [
        "serve",
        "--from",
        "none",
        "--config",
        config.to_str().unwrap(),
    ];
    let matches = Flags::augment_args(Command::new("serve")).get_matches_from(words);
    let flags = Flags::from_arg_matches(&matches).unwrap();
    Supervisor::new(flags.clone(), EarlySettings::read(&flags))
}

#[tokio::test]
async fn only_files_that_the_settings_name_are_opened() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    for name in ["hosts", "ca.pem", "stubDomains", "secret"] {
        fs::write(path(name), "").unwrap();
    }
    let settings = "hosts-file: [hosts, .]\nkube-dns-config: .\nroutes: {a.test: {tls-ca: ca.pem}}";
    let mut supervisor = supervisor(folder.path(), settings);
    for (name, is_opened) in [
        ("nodens.yaml", true),
        ("hosts", true),
        ("ca.pem", true),
        ("stubDomains", true),
        ("secret", false),
        ("hosts/../secret", false),
        (".", false),
    ] {
        let answer = supervisor.answer(Request::Open(path(name))).await;
        assert_eq!(answer.is_ok(), is_opened, "{name}");
    }
    fs::write(path("nodens.yaml"), "hosts-file: secret").unwrap();
    assert!(
        supervisor
            .answer(Request::Open(path("secret")))
            .await
            .is_ok()
    );
    assert!(
        supervisor
            .answer(Request::Open(path("hosts")))
            .await
            .is_err()
    );
}

#[tokio::test]
async fn only_addresses_that_the_settings_name_are_bound_and_each_once() {
    let folder = tempfile::tempdir().unwrap();
    let mut supervisor = supervisor(folder.path(), "listen: 127.0.0.1:0\nworkers: 2");
    let listen = |address: &str| Request::Listen(Endpoint::Dns(address.parse().unwrap()));
    assert!(supervisor.answer(listen("127.0.0.2:0")).await.is_err());
    assert!(
        supervisor
            .answer(Request::IsShared("127.0.0.1:22".parse().unwrap()))
            .await
            .is_err()
    );
    let mut ports = HashSet::new();
    for _ in 0..2 {
        let (_, mut sockets) = supervisor.answer(listen("127.0.0.1:0")).await.unwrap();
        assert_eq!(sockets.len(), 3);
        ports.insert(
            std::net::TcpListener::from(sockets.remove(0))
                .local_addr()
                .unwrap(),
        );
    }
    assert_eq!(ports.len(), 1);
}

/// This stops short of the set-up itself, so it changes nothing.
#[test]
fn cluster_ips_are_bounded_in_number_and_port() {
    let folder = tempfile::tempdir().unwrap();
    let taking = |supervisor: &mut Supervisor, taken: &[&str]| {
        let taken = taken
            .iter()
            .map(|address| address.parse().unwrap())
            .collect();
        supervisor.node_config(&ServiceAddresses {
            cluster_dns: Vec::new(),
            taken,
        })
    };
    assert!(taking(&mut supervisor(folder.path(), "supervise: on"), &[]).is_err());
    assert!(
        taking(
            &mut supervisor(folder.path(), "node-setup: on"),
            &["10.96.0.10"]
        )
        .is_err()
    );

    let mut supervisor = supervisor(
        folder.path(),
        "node-setup: on\ntake-service: kube-system/none",
    );
    for bad in [
        &["127.0.0.53"][..],
        &["0.0.0.0"],
        &["224.0.0.1"],
        &["10.0.0.1", "10.0.0.2", "10.0.0.3"],
    ] {
        assert!(taking(&mut supervisor, bad).is_err(), "{bad:?}");
    }
    for last in 0..=MAX_TAKEN_ADDRESSES {
        let config = taking(&mut supervisor, &[&format!("10.96.0.{last}")]);
        assert_eq!(config.is_ok(), last < MAX_TAKEN_ADDRESSES);
        assert!(
            config
                .iter()
                .flat_map(|config| &config.listen)
                .all(|address| address.port() == 53)
        );
    }
    assert!(taking(&mut supervisor, &["10.96.0.0"]).is_ok());
}
