//! Living with the host's programs.

use nix::sys::signal::Signal;

use super::{Node, in_a_pod, launch};
use crate::support::{assert_has, eventually, sh};

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn every_set_is_declared_in_the_way_that_an_older_nft_can_list() {
    let _node = Node::enter();
    let _agent = launch().start();
    let ruleset = sh("nft list ruleset");
    assert_has(&ruleset, &["typeof ip saddr . tcp sport"]);
    assert!(!ruleset.contains("type ipv"), "{ruleset}");
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_program_that_dies_of_a_signal_is_reported_so() {
    let _node = Node::enter();
    let agent = launch().wrapping("nft", "kill -KILL $$").spawn();
    agent.await_log("cannot run nft: it died of signal 9 (SIGKILL)");
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_program_that_hangs_holds_up_neither_a_reload_nor_a_stop() {
    let _node = Node::enter();
    let hanging =
        r#"[[ -e hang ]] || exec nft "$@"; touch hung; exec tail --pid $PPID -f /dev/null"#;
    let mut agent = launch().config("{}").wrapping("nft", hanging).start();
    std::fs::write(agent.dir.path().join("hang"), "").unwrap();
    sh("nft delete table inet nodens");
    eventually("nft hangs", || agent.dir.path().join("hung").exists());
    agent.rewrite("nodens.yaml", "max-stale: 1h");
    agent.signal(Signal::SIGTERM);
    assert!(agent.wait().success());
    assert!(!agent.log().contains("was killed after"));
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_program_that_hangs_at_the_start_does_not_hold_up_the_liveness_probe() {
    let _node = Node::enter();
    let hanging = "echo >>calls; exec tail --pid $PPID -f /dev/null";
    let agent = in_a_pod(launch()).wrapping("nft", hanging).spawn();
    eventually("it lives", || agent.command("probe live").0 == 0);
    // A second call comes only once the first has been killed.
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(
        std::fs::read(agent.dir.path().join("calls")).unwrap(),
        b"\n"
    );
}
