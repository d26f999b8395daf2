//! Running the programs that change the node's rules.

use std::io::{self, Read as _, Write as _};
use std::os::unix::process::ExitStatusExt as _;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::error::Error;

/// The most that is quoted of a program's complaint.
const MAX_QUOTED_WORDS: usize = 60;
/// nft reads the host's whole ruleset first, which takes seconds in a large cluster.
const TIME_LIMIT: Duration = Duration::from_secs(15);

pub(crate) fn run(program: &'static str, arguments: &[&str], input: &str) -> Result<(), Error> {
    run_within(TIME_LIMIT, program, arguments, input)
}

fn run_within(
    limit: Duration,
    program: &'static str,
    arguments: &[&str],
    input: &str,
) -> Result<(), Error> {
    let failed = Error::system(format!("run {program}"));
    let (status, stderr) = match finish(Command::new(program).args(arguments), input, limit) {
        Ok(ended) => ended,
        Err(error) => return Err(failed(error)),
    };
    if status.success() {
        return Ok(());
    }
    if let Some(number) = status.signal() {
        let name = Signal::try_from(number).map_or("unnamed", Signal::as_str);
        let death = format!("it died of signal {number} ({name})");
        return Err(failed(io::Error::other(death)));
    }
    let words: Vec<_> = stderr
        .split_whitespace()
        .filter(|word| !word.starts_with('^'))
        .take(MAX_QUOTED_WORDS)
        .collect();
    let stderr = if words.is_empty() {
        status.to_string()
    } else {
        words.join(" ")
    };
    Err(Error::Program { program, stderr })
}

/// How it ended, and what it wrote to stderr.
fn finish(command: &mut Command, input: &str, limit: Duration) -> io::Result<(ExitStatus, String)> {
    let deadline = Instant::now() + limit;
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let pipes = child.stdin.take().zip(child.stderr.take());
    let (mut stdin, mut stderr) = pipes.expect("both are piped");
    let input = input.to_owned();
    let (sender, receiver) = mpsc::channel();
    let talking = thread::Builder::new().spawn(move || {
        // If it ends without reading, its own words say more than the broken pipe.
        let _ = stdin.write_all(input.as_bytes());
        drop(stdin);
        let mut complaint = Vec::new();
        let _ = stderr.read_to_end(&mut complaint);
        let _ = sender.send(complaint);
    });
    let complaint = receiver.recv_timeout(limit).unwrap_or_default();
    while talking.is_ok() {
        if let Some(status) = child.try_wait()? {
            return Ok((status, String::from_utf8_lossy(&complaint).into_owned()));
        }
        if Instant::now() >= deadline {
            break;
        }
        thread::sleep(Duration::from_millis(1));
    }
    child.kill()?;
    child.wait()?;
    talking?;
    let overdue = format!("it was killed after {limit:?} without an end");
    Err(io::Error::new(io::ErrorKind::TimedOut, overdue))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bad_end_is_named() {
        let long = TIME_LIMIT;
        let short = Duration::from_millis(50);
        for (script, limit, want) in [
            ("echo no >&2; exit 1", long, "sh failed: \"no\""),
            ("exit 3", long, "exit status: 3"),
            ("kill -TERM $$", long, "signal 15 (SIGTERM)"),
            ("exec sleep 60", short, "killed after 50ms"),
            ("exec sleep 60 2>&-", short, "killed after 50ms"),
        ] {
            // More than a pipe holds, and none of these reads it.
            let input = "x".repeat(1 << 20);
            let error = run_within(limit, "sh", &["-c", script], &input).unwrap_err();
            assert!(error.to_string().contains(want), "{script}: {error}");
        }
    }
}
