//! A closed standard output never changes an exit status, and a broken connection to an agent is
//! always an error.

use std::io::{BufRead as _, BufReader, PipeWriter, Write as _};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::{Launch, Mock, Process, cluster_ip, eventually, nodens, output, repo, text};

/// A pipe whose reader has left.
fn closed_pipe() -> PipeWriter {
    std::io::pipe().unwrap().1
}

pub(super) fn status_with_closed_output(command: &mut Command) -> Option<i32> {
    let command = command.stdout(closed_pipe()).stderr(closed_pipe());
    command.status().unwrap().code()
}

/// A socket on which `serve` takes the place of an agent, and a command that uses it.
fn against(serve: fn(UnixStream), arguments: &str) -> (TempDir, Command) {
    let dir = TempDir::new().unwrap();
    let socket = dir.path().join("socket");
    let listener = UnixListener::bind(&socket).unwrap();
    std::thread::spawn(move || listener.incoming().flatten().for_each(serve));
    let mut command = nodens();
    command
        .args(arguments.split(' '))
        .env("NODENS_SOCKET", socket);
    (dir, command)
}

fn read_request(stream: &UnixStream) {
    let _ = BufReader::new(stream).read_line(&mut String::new());
}

#[test]
fn an_agent_that_hangs_up_is_an_error() {
    let hang_ups: [fn(UnixStream); 3] = [
        |stream| drop(stream.shutdown(Shutdown::Both)),
        |stream| read_request(&stream),
        |mut stream| {
            read_request(&stream);
            let _ = stream.write_all(b"{\"Ok\":[");
        },
    ];
    // Whether the command's write or its read meets the first hang-up is a race. A request that is
    // larger than the socket's buffer always meets it while writing.
    let long = "x".repeat(120_000);
    let long_request = format!("explain {long} {long} -n {long}");
    for hang_up in hang_ups {
        for (arguments, status) in [
            ("probe ready", 1),
            ("probe live", 1),
            ("explain web", 2),
            (&long_request, 2),
            ("flush", 1),
            ("tail", 2),
            ("top", 1),
            ("check-config", 1),
        ] {
            let (_dir, mut command) = against(hang_up, arguments);
            let done = output(&mut command, "");
            assert_eq!(done.status.code(), Some(status), "{arguments:.20}");
            assert_eq!(text(&done.stdout), "", "{arguments:.20}");
            assert_ne!(text(&done.stderr), "", "{arguments:.20}");
        }
    }
}

#[test]
fn a_probes_verdict_needs_no_reader() {
    let not_ready = |mut stream: UnixStream| {
        read_request(&stream);
        stream.write_all(b"{\"Ok\":[\"not synced\"]}\n").unwrap();
    };
    for (arguments, status) in [("probe ready", 1), ("probe live", 0)] {
        let (_dir, mut command) = against(not_ready, arguments);
        assert_eq!(
            status_with_closed_output(&mut command),
            Some(status),
            "{arguments}"
        );
    }
}

#[test]
fn a_closed_output_changes_no_exit_status() {
    let upstream = Mock::constant(1);
    let agent = Launch::new()
        .objects(&cluster_ip("cart", "10.96.0.5"))
        .upstream(upstream.address)
        .start();
    std::fs::write(agent.dir.path().join("Corefile"), ". {\n whoami\n}\n").unwrap();
    for (arguments, status) in [
        ("explain absent.shop.svc.cluster.local", 1),
        ("explain cart.shop.svc.cluster.local", 0),
        ("compare --corefile Corefile", 1),
        ("compare --corefile ./absent", 2),
        ("check-config", 0),
        ("flush", 0),
        ("top --for 1ms", 0),
        ("tail --count 1 --for 1ms", 1),
        ("completions bash", 0),
        ("probe ready", 0),
    ] {
        assert_eq!(
            status_with_closed_output(&mut agent.tool(arguments)),
            Some(status),
            "{arguments}"
        );
    }

    let mut tail = Process::spawn(agent.tool("tail").stdout(closed_pipe()));
    eventually("tail ends for want of a reader", || {
        agent.expect(&[("cart.shop.svc A", "A 10.96.0.5")]);
        tail.0.try_wait().unwrap().is_some()
    });
    assert_eq!(tail.0.wait().unwrap().code(), Some(0));
}

#[test]
fn output_that_cannot_be_stored_is_an_error() {
    let full = std::fs::File::create("/dev/full").unwrap();
    let mut command = nodens();
    command
        .args(["compare", "--corefile"])
        .arg(repo("tests/corefiles/stock/eks"));
    let status = command.stdout(full).stderr(Stdio::null()).status();
    assert_eq!(status.unwrap().code(), Some(2));
}
