//! The supervisor: the process that keeps the privileges and the listening sockets.
//!
//! It reads no query and never contacts the API. It runs the server, which does, and replaces one that
//! dies or freezes. Queries wait in the sockets meanwhile. This module, its folder, `protocol`,
//! `sockets` and the crate `nodens-node` are all the code that runs with privileges once the agent serves.

mod deaths;
mod files;
mod node;
mod requests;

use std::cell::Cell;
use std::io;
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nodens_config::{EarlySettings, Flags};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use tokio::net::UnixDatagram;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

use self::deaths::{Death, Deaths};
pub(crate) use self::node::is_in_a_pod;
use self::requests::Supervisor;
use crate::protocol::{self, Failure, Request, SERVER_VARIABLE};
use crate::signals::stop_signal;
use crate::{logging, memory, threads};

/// A server is frozen once this many checks in a row, a second apart, have found no message from it.
/// They are counted, and not timed, because the supervisor may have been frozen too.
const SILENT_CHECKS: u32 = 4;
const MAX_REQUEST_BYTES: usize = 16 << 10;

/// Returns the status that the agent ends with.
pub(crate) async fn run(flags: Flags, settings: EarlySettings) -> Result<ExitCode> {
    // Where the server has the same user, this keeps it out of /proc/<supervisor>.
    nix::sys::prctl::set_dumpable(false)?;
    logging::init(settings.process().log).start()?;
    threads::reserve();
    let mut stop = Box::pin(stop_signal()?);
    let mut hangup = signal(SignalKind::hangup())?;
    let mut supervisor = Supervisor::new(flags, settings);
    let mut deaths = Deaths::default();
    let mut is_signalled = false;
    supervisor.fail_open_at_start().await;
    loop {
        memory::trim();
        let (mut server, socket) = start_server().context("cannot start the server")?;
        let pid = Pid::from_raw(server.id().context("the server has no id")?.cast_signed());
        let has_started = Cell::new(false);
        let outcome = {
            let mut requests =
                std::pin::pin!(answer_requests(&mut supervisor, &socket, &has_started));
            loop {
                tokio::select! {
                    biased;
                    status = server.wait() => break Ok(status?),
                    () = &mut stop, if !is_signalled => {
                        is_signalled = true;
                        kill(pid, Signal::SIGTERM)?;
                    }
                    _ = hangup.recv() => {
                        // Before that, the signal would kill it.
                        if has_started.get() {
                            kill(pid, Signal::SIGHUP)?;
                        }
                    }
                    death = &mut requests => break Err(death),
                }
            }
        };
        // A process that waits for a disk may take long to end, but runs no more of its own code.
        let _ = tokio::time::timeout(Duration::from_secs(1), server.kill()).await;
        if is_signalled || supervisor.is_stopping() {
            return Ok(outcome.ok().and_then(own_exit).unwrap_or(ExitCode::SUCCESS));
        }
        let death = match outcome {
            Ok(status) => match own_exit(status) {
                Some(status) => return Ok(status),
                None => Death::of(status),
            },
            Err(death) => death,
        };
        let obstacle = match death {
            _ if deaths.is_one_too_many(Instant::now()) => Some("for the third time in a minute"),
            Death::Frozen if !has_started.get() => Some("as it started"),
            _ => supervisor.obstacle_to_restart(),
        };
        if let Some(obstacle) = obstacle {
            bail!("the server {death}, {obstacle}; exiting, so that the node fails open");
        }
        supervisor.count_restart(&death);
        tracing::error!("the server {death}; starting a new one");
    }
}

/// The server has stopped, or has logged a fault in the settings that a new server would find again.
fn own_exit(status: ExitStatus) -> Option<ExitCode> {
    let code = u8::try_from(status.code()?).ok()?;
    (code <= 2).then(|| code.into())
}

/// It is this program with the same arguments, and it gives up its privileges itself.
fn start_server() -> io::Result<(Child, UnixDatagram)> {
    let (ours, theirs) = socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?;
    let mut arguments = std::env::args_os();
    let server = Command::new("/proc/self/exe")
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments)
        .env(SERVER_VARIABLE, "1")
        .stdout(theirs)
        .spawn()?;
    // Tokio has no type for such a socket, but it is read just as one for datagrams is.
    let ours = std::os::unix::net::UnixDatagram::from(ours);
    ours.set_nonblocking(true)?;
    Ok((server, ours.try_into()?))
}

/// Returns only if the server must be killed.
async fn answer_requests(
    supervisor: &mut Supervisor,
    socket: &UnixDatagram,
    has_started: &Cell<bool>,
) -> Death {
    let mut text = vec![0; MAX_REQUEST_BYTES];
    // The first server may take long over large files, since no query waits for it.
    let mut checks_left = if supervisor.has_restarted() {
        SILENT_CHECKS
    } else {
        u32::MAX
    };
    while checks_left > 0 {
        // With no room for descriptors, the kernel discards any that the server sends.
        let receive = socket.recv(&mut text);
        let length = match tokio::time::timeout(Duration::from_secs(1), receive).await {
            Ok(Ok(length)) if length > 0 => length,
            outcome => {
                // A server that has closed its end is usually exiting, which the caller sees.
                if outcome.is_ok() {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                checks_left -= 1;
                continue;
            }
        };
        let Ok(request) = serde_json::from_slice(&text[..length]) else {
            return Death::BadRequest;
        };
        has_started.set(true);
        checks_left = SILENT_CHECKS;
        if !matches!(request, Request::Heartbeat) {
            let (reply, files) = match supervisor.answer(request).await {
                Ok((reply, files)) => (Ok(reply), files),
                Err(error) => (Err(Failure::from(error)), Vec::new()),
            };
            if let Err(error) = protocol::send(socket, &reply, &files) {
                let _ = protocol::send(socket, &Err::<(), _>(Failure::from(error)), &[]);
            }
        }
    }
    Death::Frozen
}
