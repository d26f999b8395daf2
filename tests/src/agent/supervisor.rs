//! The supervisor and its server. `--supervise` gives the same two processes as `--node-setup`.

use std::fs::{self, Permissions};
use std::io::{self, Write as _};
use std::os::unix::fs::PermissionsExt as _;
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::sys::ptrace;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::support::{
    Agent, Client, Launch, Mock, assert_has, cluster_ip, eventually, has_ended, query, summary,
};

const CART: (&str, &str) = ("cart.shop.svc A", "A 10.96.0.5");

fn supervised() -> Launch {
    Launch::new()
        .objects(&cluster_ip("cart", "10.96.0.5"))
        .flags("--supervise")
}

fn restarts(agent: &Agent, cause: &str) -> u64 {
    agent.metric(&format!("nodens_server_restarts_total cause=\"{cause}\""))
}

/// What the agent tells `nodens status`.
fn status(agent: &Agent) -> String {
    let mut socket = UnixStream::connect(agent.dir.path().join("socket")).unwrap();
    socket.write_all(b"\"status\"\n").unwrap();
    let reply = io::read_to_string(socket).unwrap();
    assert_has(&reply, &["warnings"]);
    reply
}

/// Stops one thread, and leaves the others running.
fn hang(thread: Pid) {
    ptrace::seize(thread, ptrace::Options::empty())
        .and_then(|()| ptrace::interrupt(thread))
        .unwrap();
    waitpid(thread, Some(WaitPidFlag::__WALL)).unwrap();
}

#[test]
fn queries_wait_in_the_sockets_while_a_dead_server_is_replaced() {
    let agent = supervised().start();
    let old = agent.server();
    // With the supervisor stopped, these are certain to arrive while there is no server.
    agent.signal(Signal::SIGSTOP);
    kill(old, Signal::SIGKILL).unwrap();
    eventually("the server has ended", || has_ended(old));
    let packet = query(CART.0).to_vec().unwrap();
    let (udp, mut tcp) = (agent.socket(), agent.connect().unwrap());
    udp.send(&packet).unwrap();
    tcp.send(&packet).unwrap();
    agent.signal(Signal::SIGCONT);

    let mut datagram = [0; 512];
    let length = udp.recv(&mut datagram).unwrap();
    for reply in [&datagram[..length], &tcp.receive().unwrap()] {
        assert_eq!(
            summary(&hickory_proto::op::Message::from_vec(reply).unwrap()),
            CART.1
        );
    }
    assert_ne!(agent.server(), old);
    assert_eq!(
        (restarts(&agent, "crashed"), restarts(&agent, "frozen")),
        (1, 0)
    );
    agent.await_log("the server was killed by SIGKILL; starting a new one");
    assert_has(
        &status(&agent),
        &["restarts of the server: 1", "it was killed by SIGKILL"],
    );
}

#[test]
fn a_frozen_server_is_replaced() {
    let agent = supervised().start();
    let old = agent.server();
    kill(old, Signal::SIGSTOP).unwrap();
    agent.await_log("the server was frozen; starting a new one");
    agent.expect(&[CART]);
    assert!(has_ended(old));
    assert_eq!(restarts(&agent, "frozen"), 1);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_server_of_the_node_is_replaced_if_only_its_worker_hangs() {
    let agent = supervised().start();
    let threads = fs::read_dir(format!("/proc/{}/task", agent.server())).unwrap();
    let worker = (threads.flatten())
        .find(|thread| fs::read_to_string(thread.path().join("comm")).unwrap() == "udp\n")
        .unwrap();
    let worker = Pid::from_raw(worker.file_name().to_str().unwrap().parse().unwrap());
    hang(worker);
    agent
        .socket()
        .send(&query(CART.0).to_vec().unwrap())
        .unwrap();
    let end = waitpid(worker, Some(WaitPidFlag::__WALL));
    assert_eq!(end, Ok(WaitStatus::Exited(worker, 70)));
    agent.await_log("a UDP worker hangs");
    agent.expect(&[CART]);
    assert_eq!(restarts(&agent, "frozen"), 1);
}

#[test]
fn without_a_supervisor_a_hung_main_thread_ends_the_agent() {
    let mut agent = Launch::new().objects("").start();
    hang(agent.pid());
    agent.await_log("the thread for TCP and upstreams hangs");
    assert_eq!(agent.wait().code(), Some(70));
}

#[test]
fn the_third_death_in_a_minute_ends_the_agent() {
    let mut agent = supervised().start();
    for _ in 0..3 {
        agent.expect(&[CART]);
        let server = agent.server();
        kill(server, Signal::SIGKILL).unwrap();
        eventually("the server has ended", || has_ended(server));
    }
    assert_eq!(agent.wait().code(), Some(1));
    assert_has(&agent.log(), &["for the third time in a minute"]);
}

#[test]
fn no_server_outlives_its_supervisor() {
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let mut agent = supervised().start();
        let server = agent.server();
        agent.signal(signal);
        assert_eq!(agent.wait().success(), signal == Signal::SIGTERM);
        eventually("the server has ended", || has_ended(server));
    }
    // As under systemd, which signals every process.
    let mut agent = supervised().start();
    kill(agent.server(), Signal::SIGTERM).unwrap();
    assert!(agent.wait().success());
}

#[test]
fn a_fault_in_the_settings_is_reported_once_and_ends_the_agent() {
    let log = supervised().config("tttl: 5").refusal();
    assert_eq!(log.matches("nodens.yaml, line 1: tttl").count(), 1, "{log}");
}

#[test]
fn a_server_whose_input_was_a_pipe_is_not_replaced_by_one_with_no_names() {
    let launch = Launch::new().file("cluster.yaml", cluster_ip("cart", "10.96.0.5"));
    let input = fs::File::open(launch.dir.path().join("cluster.yaml")).unwrap();
    let mut agent = launch.flags("--supervise --from -").stdin(input).start();
    agent.expect(&[CART]);
    kill(agent.server(), Signal::SIGKILL).unwrap();
    assert_eq!(agent.wait().code(), Some(1));
}

#[test]
fn a_server_is_not_replaced_by_one_that_would_start_differently_or_hangs_as_it_starts() {
    let mut agent = supervised().config("workers: 1").start();
    agent.rewrite("nodens.yaml", "workers: 2");
    kill(agent.server(), Signal::SIGKILL).unwrap();
    assert_eq!(agent.wait().code(), Some(1));
    assert_has(
        &agent.log(),
        &["a setting that needs a restart has changed"],
    );

    let mut agent = supervised().config("{}").start();
    // Opening a named pipe waits for a writer.
    nix::unistd::mkfifo(
        &agent.dir.path().join("pipe"),
        nix::sys::stat::Mode::S_IRWXU,
    )
    .unwrap();
    agent.rewrite(
        "nodens.yaml",
        "routes: {a.test: {upstream: 127.0.0.1, protocol: tls, tls-server-name: a, tls-ca: pipe}}",
    );
    kill(agent.server(), Signal::SIGKILL).unwrap();
    assert_eq!(agent.wait().code(), Some(1));
    assert_has(&agent.log(), &["the server was frozen, as it started"]);
}

#[test]
fn a_hangup_reaches_a_running_server_and_does_not_kill_one_that_is_starting() {
    let agent = supervised().start();
    agent.signal(Signal::SIGHUP);
    agent.await_log("the settings are reloaded");
    kill(agent.server(), Signal::SIGKILL).unwrap();
    eventually("a new server has started", || {
        for _ in 0..20 {
            agent.signal(Signal::SIGHUP);
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        agent.log().matches("serving DNS").count() == 2
    });
    assert_eq!(restarts(&agent, "crashed"), 1);
}

#[test]
fn a_sandboxed_server_knows_the_nodes_own_queries() {
    let agent = supervised().flags("--query-log").start();
    agent.from([127, 0, 0, 1].into()).expect(&[CART]);
    agent.await_log("(node)");
}

#[test]
fn a_program_for_credentials_is_refused_without_being_run() {
    let user = "{name: u, user: {exec: {apiVersion: client.authentication.k8s.io/v1, command: touch, args: [ran], interactiveMode: Never}}}";
    let kubeconfig = format!(
        "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
         clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:9'}}}}]\nusers: [{user}]"
    );
    let launch = Launch::new().file("kubeconfig", kubeconfig);
    let mut agent = launch.flags("--supervise --kubeconfig kubeconfig").spawn();
    assert_eq!(agent.wait().code(), Some(1));
    assert_has(&agent.log(), &["which the server may not run"]);
    assert!(!agent.dir.path().join("ran").exists());
}

#[test]
fn a_reload_can_use_the_ca_file_that_the_environment_names() {
    let launch = supervised()
        .config("{}")
        .env("SSL_CERT_FILE", "ca.pem")
        .env("SSL_CERT_DIR", "none");
    let folder = launch.dir.path().display();
    crate::support::sh(&format!(
        "cd {folder}; umask 077; openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout key -out ca.pem 2>&1"
    ));
    let agent = launch.start();
    agent.rewrite(
        "nodens.yaml",
        "routes: {a.test: {upstream: 127.0.0.1, protocol: tls, tls-server-name: a}}",
    );
    assert_eq!(agent.metric("nodens_reload_ok"), 1);
}

fn status_of(process: Pid) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap();
    let status = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("status")).unwrap();
    threads.flatten().map(status).collect()
}

const CONFINED: [&str; 5] = [
    "CapPrm:\t0000000000000000",
    "CapEff:\t0000000000000000",
    "CapAmb:\t0000000000000000",
    "NoNewPrivs:\t1",
    "Seccomp:\t2",
];

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn every_thread_of_the_server_of_the_node_is_confined_and_still_gets_roots_files() {
    let upstream = Mock::constant(1);
    let launch = supervised()
        .upstream(upstream.address)
        .config("hosts-file: hosts");
    let launch = launch
        .file("hosts", "192.0.2.7 a.test")
        .file("more", "192.0.2.9 b.test");
    let private = |path: &Path| fs::set_permissions(path, Permissions::from_mode(0o700)).unwrap();
    private(launch.dir.path());
    private(&launch.dir.path().join("hosts"));
    let agent = launch.start();
    for thread in status_of(agent.server()) {
        assert_has(&thread, &CONFINED);
        assert_has(
            &thread,
            &[
                "Uid:\t65532\t65532\t65532\t65532",
                "Gid:\t65532\t65532\t65532\t65532",
            ],
        );
    }
    agent.expect(&[("a.test. A", "A 192.0.2.7"), ("b.test. A", "A 192.0.2.1")]);
    agent.rewrite("hosts", "192.0.2.8 a.test");
    agent.rewrite("nodens.yaml", "hosts-file: [hosts, more]");
    agent.expect(&[("a.test. A", "A 192.0.2.8"), ("b.test. A", "A 192.0.2.9")]);
    assert!(agent.metric("process_open_fds") > 0);
    assert!(!status(&agent).contains("runs as root"));
}

/// As under a manifest that gives the container only `NET_ADMIN` and `NET_BIND_SERVICE`.
#[test]
#[ignore = "needs root; scripts/test runs it"]
fn a_server_of_the_node_that_cannot_change_its_user_is_confined_and_says_so() {
    let agent = supervised()
        .under(&[
            "setpriv",
            "--bounding-set=-all,+net_admin,+net_bind_service",
        ])
        .start();
    agent.expect(&[CART]);
    for thread in status_of(agent.server()) {
        assert_has(&thread, &CONFINED);
    }
    assert_has(&status(&agent), &["the server still runs as root"]);
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn an_agent_of_the_node_that_can_start_no_thread_goes_on_working() {
    let upstream = Mock::constant(1);
    let agent = supervised()
        .upstream(upstream.address)
        .config("ttl: 5")
        .start();
    // The limit counts the threads of the server's user, and that has some already.
    let server = agent.server().to_string();
    let limit = [
        "setpriv",
        "--reuid=65532",
        "--regid=65532",
        "--clear-groups",
        "prlimit",
        "--nproc=1:",
        "--pid",
        &server,
    ];
    crate::support::sh(&limit.join(" "));
    agent.rewrite("nodens.yaml", "ttl: 6\nquery-log: on");
    assert_eq!(agent.udp(&query(CART.0)).answers[0].ttl, 6);
    assert_eq!(Client::ask(&agent, "www.example. A"), "A 192.0.2.1");
    assert_eq!(restarts(&agent, "crashed"), 0);
}
