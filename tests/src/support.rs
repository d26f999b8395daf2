//! What the tests are made with.

mod agent;
mod client;
mod control_plane;
mod lab;
mod load;
mod metrics;
mod mock;
mod namespace;
mod objects;
mod proxy;
mod servers;

use std::fs::File;
use std::io::Write as _;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::{Duration, Instant};

use proptest::test_runner::{Config, RngSeed, TestRunner, contextualize_config};

pub(crate) use self::agent::{Agent, Launch, http, nodens};
pub(crate) use self::client::{Client, Tcp, query, summary};
pub(crate) use self::control_plane::{ControlPlane, Shared};
pub(crate) use self::lab::Lab;
pub(crate) use self::load::Load;
pub(crate) use self::mock::{Mock, Request, address_record, answer, deny};
pub(crate) use self::namespace::{Namespace, sh};
pub(crate) use self::objects::{alias, cluster_ip, headless, slice};
pub(crate) use self::proxy::{Fault, Proxy};
pub(crate) use self::servers::Server;

/// A path in the repository.
pub(crate) fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .unwrap()
        .join(path)
}

/// A loopback address that no other test has, so that ports need no finding.
pub(crate) fn loopback(port: u16) -> SocketAddr {
    static BLOCK: LazyLock<(u8, File)> = LazyLock::new(claim_a_block);
    static NEXT: AtomicU16 = AtomicU16::new(1);
    let [high, low] = NEXT.fetch_add(1, Relaxed).to_be_bytes();
    (Ipv4Addr::new(127, BLOCK.0, high, low), port).into()
}

/// The N of a block 127.N.0.0/16 that no other run of the tests uses while the file stays open.
/// Agents share their ports, so two runs in one block would get each other's queries.
fn claim_a_block() -> (u8, File) {
    let claim = |block| {
        let path = std::env::temp_dir().join(format!("nodens-tests-{block}.lock"));
        let file = File::create(path).ok()?;
        file.try_lock().ok().map(|()| (block, file))
    };
    // Agents that outlive a killed run are left in a block that the next is unlikely to try first.
    let first = u8::try_from(std::process::id() % 200 + 1).unwrap();
    (first..=254).find_map(claim).expect("no block is free")
}

/// For an API server that speaks plain HTTP.
fn kubeconfig_for(server: SocketAddr) -> String {
    format!(
        "current-context: c\ncontexts: [{{name: c, context: {{cluster: c}}}}]\nclusters: [{{name: c, cluster: {{server: \"http://{server}\"}}}}]\n"
    )
}

/// Runs the same cases each time, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` asks for others.
pub(crate) fn property_runner(cases: u32, seed: u64) -> TestRunner {
    // The `proptest!` macro reads the environment in the same way.
    TestRunner::new(contextualize_config(Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Config::default()
    }))
}

/// Polls until `done`, and returns whether that happened in time.
pub(crate) fn within(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    loop {
        let check = Instant::now();
        if done() {
            return true;
        }
        if start.elapsed() > limit {
            return false;
        }
        // A check that runs kubectl would otherwise take most of a core from what it waits for.
        let pause = (start.elapsed() / 10).max(check.elapsed() * 2);
        std::thread::sleep(pause.clamp(Duration::from_millis(5), Duration::from_millis(300)));
    }
}

#[track_caller]
pub(crate) fn eventually(what: &str, done: impl FnMut() -> bool) {
    assert!(
        within(Duration::from_secs(90), done),
        "timed out waiting until {what}"
    );
}

/// Runs a command to its end, with `input` on its standard input.
#[track_caller]
pub(crate) fn output(command: &mut Command, input: &str) -> Output {
    let child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = child.unwrap_or_else(|error| {
        panic!("cannot run {command:?}: {error}; scripts/test installs it")
    });
    let mut stdin = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        // The command may end without reading it all.
        scope.spawn(move || stdin.write_all(input.as_bytes()).ok());
        child.wait_with_output().unwrap()
    })
}

/// The standard output of a command that must succeed.
#[track_caller]
pub(crate) fn run(command: &mut Command, input: &str) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = output(command, input);
    assert!(
        status.success(),
        "{command:?}: {status}\n{}{}",
        text(&stdout),
        text(&stderr)
    );
    text(&stdout)
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// A process that ends with its test.
pub(crate) struct Process(pub Child);

impl Process {
    #[track_caller]
    pub(crate) fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| {
            panic!("cannot run {command:?}: {error}; scripts/test installs it")
        }))
    }
}

/// Whether all of its threads have, so that it holds no socket any more.
pub(crate) fn has_ended(process: nix::unistd::Pid) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"));
    status.map_or(true, |status| {
        status.contains("State:\tZ") && status.contains("Threads:\t1\n")
    })
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
