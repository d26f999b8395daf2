//! A log, an admin port or a private socket in trouble harms nothing else.

use std::fs::{self, File};
use std::io::{Read as _, Write as _};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;

use nix::sys::signal::Signal;

use crate::support::{Agent, Client, Launch, Mock, eventually};

const DROPPED: &str = "nodens_log_lines_dropped_total";

fn ready(launch: Launch) -> Agent {
    let agent = launch.objects("").spawn();
    eventually("the agent is ready", || agent.http("/readyz").0 == 200);
    agent
}

#[test]
fn a_log_that_nobody_reads_costs_no_answer_and_no_exit() {
    let upstream = Mock::constant(1);
    let (_unread, log) = std::io::pipe().unwrap();
    let launch = Launch::new().upstream(upstream.address).config("");
    let mut agent = ready(launch.flags("--query-log").stderr(log));
    let question = format!("{}example. A", format!("{}.", "x".repeat(59)).repeat(4));
    for _ in 0..3000 {
        agent.ask(&question);
    }
    // The thread that carries misses logs this.
    fs::write(
        agent.dir.path().join("nodens.yaml"),
        "hosts: {a.example: 192.0.2.9}",
    )
    .unwrap();
    agent.await_answer("a.example. A", "A 192.0.2.9");
    assert_eq!(agent.ask("miss.example. A"), "A 192.0.2.1");
    eventually("lines are dropped", || agent.metric(DROPPED) > 0);
    agent.signal(Signal::SIGTERM);
    assert!(agent.wait().success());
}

#[test]
fn lines_lost_to_a_full_disk_are_counted() {
    let agent = ready(Launch::new().stderr(File::create("/dev/full").unwrap()));
    eventually("lines are dropped", || agent.metric(DROPPED) > 0);
}

#[test]
fn idle_connections_keep_out_no_scrape_and_no_probe() {
    let agent = Launch::new().objects("").start();
    let descriptors = agent.metric("process_open_fds");
    let connect = |last| {
        let source = Ipv4Addr::new(127, 0, 1, last).into();
        Client::new(agent.admin).from(source).connect().unwrap()
    };
    let _of_many: Vec<_> = (1..100).map(connect).collect();
    let mut slow = std::net::TcpStream::connect(agent.admin).unwrap();
    let _of_one: Vec<_> = [200; 100].map(connect).into();
    assert!(agent.metric("process_open_fds") < descriptors + 70);
    slow.write_all(b"GET /livez HTTP/1.0\r\n\r\n").unwrap();
    let mut response = String::new();
    slow.read_to_string(&mut response).unwrap();
    assert!(response.ends_with("ok\n"));
}

#[test]
fn idle_connections_to_the_private_socket_keep_out_no_probe() {
    let agent = Launch::new().objects("").start();
    let socket = agent.dir.path().join("socket");
    let _idle = [(); 100].map(|()| UnixStream::connect(&socket).unwrap());
    assert_eq!(agent.command("probe").0, 0);
}
