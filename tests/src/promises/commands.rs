//! Commands, flags, their choices, exit statuses and admin routes.

use super::{Lines, hold};
use crate::support::{Launch, cluster_ip, loopback, nodens, output, repo, run};

/// The command, each flag, and each choice that its short help names.
fn offered_by(command: &str) -> Vec<String> {
    let help = run(nodens().args([command, "-h"]), "");
    let (_usage, details) = help.split_once("Usage:").unwrap();
    let mut offered = vec![command.to_owned()];
    let mut subject = command.to_owned();
    let mut description = String::new();
    for line in details.lines().skip(1) {
        let indent = line.len() - line.trim_start().len();
        if indent <= 6 {
            description.clear();
            subject = command.to_owned();
            let words = line.split([' ', ',']).filter(|word| !word.is_empty());
            for flag in words.take_while(|word| word.starts_with('-')) {
                subject = format!("{command} {flag}");
                offered.push(subject.clone());
            }
        }
        description.extend([" ", line.trim()]);
        let list = description.split_once("[possible values: ");
        if let Some((choices, _)) = list.and_then(|(_, rest)| rest.split_once(']')) {
            offered.extend(
                choices
                    .split(", ")
                    .map(|choice| format!("{subject} {choice}")),
            );
        }
    }
    offered
}

#[test]
fn every_command_flag_and_choice_is_still_there() {
    let help = run(nodens().arg("-h"), "");
    let (_, list) = help.split_once("Commands:\n").unwrap();
    let commands = list
        .lines()
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|command| !["", "help"].contains(command));
    let offered: Lines = commands.flat_map(offered_by).collect();
    hold("commands.txt", &offered);
    assert!(run(nodens().arg("--version"), "").starts_with("nodens "));
}

#[test]
fn exit_statuses_of_commands_that_need_no_agent() {
    let cluster = "--from tests/conformance/cluster.yaml";
    let closed = loopback(9);
    let bypassed = ".:53 {\n whoami\n}\n";
    let translated = ".:53 {\n forward . 127.0.0.1\n}\n";
    for (arguments, input, status) in [
        (format!("explain web.shop {cluster}"), "", 0),
        (format!("explain www.example. {cluster}"), "", 0),
        (format!("explain ghost.shop {cluster}"), "", 1),
        (format!("explain a..b {cluster}"), "", 2),
        ("compare --corefile /dev/stdin".to_owned(), translated, 0),
        ("compare --corefile /dev/stdin".to_owned(), bypassed, 1),
        (format!("compare --with {closed} {cluster}"), "", 2),
        (format!("check-config --upstream {closed}"), "", 0),
        (
            format!("check-config --upstream {closed} --config absent"),
            "",
            1,
        ),
        (format!("serve --upstream {closed} --from absent"), "", 1),
        ("probe live --socket absent".to_owned(), "", 1),
        ("flush --socket absent".to_owned(), "", 1),
        ("top --socket absent".to_owned(), "", 1),
        ("tail --socket absent".to_owned(), "", 2),
        ("completions bash".to_owned(), "", 0),
        ("serve --no-such-flag".to_owned(), "", 2),
    ] {
        let done = output(
            nodens().current_dir(repo("")).args(arguments.split(' ')),
            input,
        );
        assert_eq!(done.status.code(), Some(status), "{arguments}");
    }
}

#[test]
fn exit_statuses_and_admin_routes_of_a_running_agent() {
    let mut ready = Launch::new()
        .objects(&cluster_ip("cart", "10.96.0.5"))
        .start();
    let unready = Launch::new().without_api().spawn();
    unready.await_log("serving DNS");
    for (arguments, when_ready, when_unready) in [
        ("probe", 0, 1),
        ("probe ready", 0, 1),
        ("probe live", 0, 0),
        ("explain cart.shop.svc.cluster.local", 0, 2),
        ("flush", 0, 0),
        ("top --for 10ms", 0, 0),
        ("tail --for 10ms", 0, 0),
        ("tail --for 10ms --count 1", 1, 1),
    ] {
        assert_eq!(ready.command(arguments).0, when_ready, "{arguments}");
        assert_eq!(unready.command(arguments).0, when_unready, "{arguments}");
    }
    for (route, when_ready, when_unready) in [
        ("/livez", 200, 200),
        ("/readyz", 200, 503),
        ("/metrics", 200, 200),
    ] {
        assert_eq!(ready.http(route).0, when_ready, "{route}");
        assert_eq!(unready.http(route).0, when_unready, "{route}");
    }
    // The watchdog's 70 is held by the tests that hang a thread.
    ready.signal(nix::sys::signal::Signal::SIGTERM);
    assert_eq!(ready.wait().code(), Some(0));
}
