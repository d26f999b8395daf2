//! A running `nodens serve`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read as _, Write as _};
use std::net::{SocketAddr, TcpStream};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt as _;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::metrics::sum_of_series;
use super::{Client, Process, eventually, kubeconfig_for, loopback, output, run, text, within};

/// `$NODENS`, or else a debug build.
pub(crate) fn nodens() -> Command {
    static BINARY: LazyLock<PathBuf> =
        LazyLock::new(|| std::env::var_os("NODENS").map_or_else(debug_build, PathBuf::from));
    Command::new(&*BINARY)
}

fn debug_build() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    // With the tests' features, so that no dependency is compiled a second time.
    cargo.args(["build", "--workspace", "--bin", "nodens", "--tests"]);
    // Cargo sets these for a test, and compiles ring anew whenever it sees them change.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    run(&mut cargo, "");
    let tests = std::env::current_exe().unwrap();
    tests.ancestors().nth(3).unwrap().join("debug/nodens")
}

/// An agent that has not started yet.
pub(crate) struct Launch {
    pub address: SocketAddr,
    pub dir: TempDir,
    command: Command,
}

impl Launch {
    pub(crate) fn new() -> Self {
        Self::at(loopback(1053))
    }

    pub(crate) fn at(address: SocketAddr) -> Self {
        let mut command = nodens();
        let dir = TempDir::new().unwrap();
        command
            .args(["serve", "--socket", "socket"])
            .stderr(File::create(dir.path().join("log")).unwrap())
            .current_dir(&dir);
        Self {
            address,
            dir,
            command,
        }
    }

    /// In a network namespace of the test's own, where the agent picks its addresses.
    pub(crate) fn on_node() -> Self {
        Self::at("169.254.20.10:53".parse().unwrap())
    }

    /// With a kubeconfig for an API server that is not there.
    pub(crate) fn without_api(self) -> Self {
        self.file("kubeconfig", kubeconfig_for(loopback(9)))
            .flags("--kubeconfig kubeconfig")
    }

    /// Puts a shell script in the place of `program`. It can call the real one.
    pub(crate) fn wrapping(mut self, program: &str, script: &str) -> Self {
        let folder = self.dir.path().join("bin");
        let path = std::env::var("PATH").unwrap();
        self = self.file(
            &format!("bin/{program}"),
            format!("#!/bin/bash\nPATH='{path}'\n{script}\n"),
        );
        fs::set_permissions(folder.join(program), fs::Permissions::from_mode(0o755)).unwrap();
        self.command
            .env("PATH", format!("{}:{path}", folder.display()));
        self
    }

    /// With another binary. Of what came before, it keeps the flags and files.
    pub(crate) fn running(self, binary: &str) -> Self {
        self.replacing_program(Command::new(binary))
    }

    /// Likewise, started by a program such as `setpriv`.
    pub(crate) fn under(self, words: &[&str]) -> Self {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).arg(self.command.get_program());
        self.replacing_program(command)
    }

    fn replacing_program(mut self, mut command: Command) -> Self {
        command
            .args(self.command.get_args())
            .stderr(File::create(self.dir.path().join("log")).unwrap())
            .current_dir(&self.dir);
        self.command = command;
        self
    }

    pub(crate) fn flag(mut self, flag: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.arg(flag).arg(value);
        self
    }

    pub(crate) fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub(crate) fn flags(mut self, flags: &str) -> Self {
        self.command.args(flags.split_whitespace());
        self
    }

    pub(crate) fn upstream(self, address: SocketAddr) -> Self {
        self.flag("--upstream", address.to_string())
    }

    /// Writes a file into the agent's working folder.
    pub(crate) fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub(crate) fn objects(self, yaml: &str) -> Self {
        self.file("cluster.yaml", yaml).flags("--from cluster.yaml")
    }

    pub(crate) fn config(self, yaml: &str) -> Self {
        self.file("nodens.yaml", yaml).flags("--config nodens.yaml")
    }

    pub(crate) fn stdin(mut self, file: File) -> Self {
        self.command.stdin(Stdio::from(file));
        self
    }

    /// In place of the file that [`Agent::log`] reads.
    pub(crate) fn stderr(mut self, log: impl Into<Stdio>) -> Self {
        self.command.stderr(log);
        self
    }

    pub(crate) fn spawn(mut self) -> Agent {
        let mut admin = loopback(9253);
        if self.address.ip().is_loopback() {
            admin.set_ip(self.address.ip());
            self.command.args(["--listen", &self.address.to_string()]);
        }
        self.command.args(["--admin", &admin.to_string()]);
        // Never the machine's own resolvers.
        if !self.command.get_args().any(|arg| arg == "--resolv-conf") {
            self = self
                .file("resolv.conf", format!("nameserver {}\n", loopback(9)))
                .flags("--resolv-conf resolv.conf");
        }
        Agent {
            process: Process::spawn(&mut self.command),
            client: Client::new(self.address),
            admin,
            dir: self.dir,
        }
    }

    /// Returns once the agent is synced and listening.
    #[track_caller]
    pub(crate) fn start(self) -> Agent {
        let mut agent = self.spawn();
        eventually("the agent is ready", || {
            assert!(
                agent.process.0.try_wait().unwrap().is_none(),
                "the agent has ended"
            );
            // At a shared address an older agent may answer `/readyz`, so only the log is sure.
            let log = agent.log();
            let steps = ["synced", "serving DNS", "serving /metrics"];
            steps.iter().all(|step| log.contains(step)) && agent.http("/readyz").0 == 200
        });
        agent
    }

    /// The log of an agent that must refuse to start.
    #[track_caller]
    pub(crate) fn refusal(self) -> String {
        let mut agent = self.spawn();
        assert!(agent.wait().code().is_some_and(|code| code > 0));
        agent.log()
    }
}

pub(crate) struct Agent {
    process: Process,
    client: Client,
    pub admin: SocketAddr,
    pub dir: TempDir,
}

impl Agent {
    /// With all that has been logged so far: a thread of its own writes it, and then sleeps.
    pub(crate) fn log(&self) -> String {
        within(Duration::from_secs(1), || {
            let processes = self.children().into_iter().chain([self.pid()]);
            let threads = processes.flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")));
            !threads.flatten().flatten().any(|thread| {
                let stat = fs::read_to_string(thread.path().join("stat")).unwrap_or_default();
                stat.contains("(log) R") || stat.contains("(log) D")
            })
        });
        text(&fs::read(self.dir.path().join("log")).unwrap())
    }

    #[track_caller]
    pub(crate) fn await_log(&self, part: &str) {
        eventually(&format!("the log says {part:?}"), || {
            self.log().contains(part)
        });
    }

    pub(crate) fn http(&self, path: &str) -> (u16, String) {
        http(self.admin, path)
    }

    /// Runs a command that talks to this agent, and gives its exit status and all that it printed.
    pub(crate) fn command(&self, arguments: &str) -> (i32, String) {
        let done = output(&mut self.tool(arguments), "");
        (
            done.status.code().unwrap(),
            text(&[done.stdout, done.stderr].concat()),
        )
    }

    /// A command that finds this agent.
    pub(crate) fn tool(&self, arguments: &str) -> Command {
        let mut command = nodens();
        command.args(arguments.split(' '));
        command
            .current_dir(&self.dir)
            .env("NODENS_SOCKET", "socket");
        command
    }

    /// The sum of the series that match: a name, then any number of `label="value"`, between
    /// spaces. At least one must match, so that a misspelt or missing metric cannot pass for 0.
    #[track_caller]
    pub(crate) fn metric(&self, selector: &str) -> u64 {
        let Some(sum) = self.find_metric(selector) else {
            panic!("no series matches {selector}");
        };
        sum
    }

    /// Like [`Self::metric`], for a series that appears only with its first event.
    #[track_caller]
    pub(crate) fn find_metric(&self, selector: &str) -> Option<u64> {
        let (status, exposition) = self.http("/metrics");
        assert_eq!(status, 200);
        sum_of_series(&exposition, selector)
    }

    /// Writes a file in the agent's folder, and waits until the agent has taken or refused it.
    #[track_caller]
    pub(crate) fn rewrite(&self, name: &str, content: &str) {
        let reloads = || {
            self.metric("nodens_reload_succeeded_total") + self.metric("nodens_reload_failed_total")
        };
        let before = reloads();
        fs::write(self.dir.path().join(name), content).unwrap();
        eventually("the agent has noticed", || reloads() > before);
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.process.0.id().cast_signed())
    }

    /// Those that its main thread has started.
    fn children(&self) -> Vec<Pid> {
        let pid = self.pid();
        let list =
            fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
        list.split_whitespace()
            .map(|child| Pid::from_raw(child.parse().unwrap()))
            .collect()
    }

    /// The supervisor's child.
    #[track_caller]
    pub(crate) fn server(&self) -> Pid {
        *self.children().first().expect("a server runs")
    }

    /// Sets the soft limit on its open files.
    pub(crate) fn limit_descriptors(&self, most: u64) {
        use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
        let limit = Rlimit {
            current: Some(most),
            ..getrlimit(Resource::Nofile)
        };
        prlimit(Pid::from_raw(self.pid().as_raw()), Resource::Nofile, limit).unwrap();
    }

    pub(crate) fn signal(&self, signal: Signal) {
        let children = self.children();
        kill(self.pid(), signal).unwrap();
        if signal == Signal::SIGKILL {
            await_end_of_server(&children);
        }
    }

    #[track_caller]
    pub(crate) fn wait(&mut self) -> ExitStatus {
        eventually("the agent has ended", || {
            self.process.0.try_wait().unwrap().is_some()
        });
        self.process.0.wait().unwrap()
    }
}

/// The status and the body, or 0 if nothing answers.
pub(crate) fn http(address: SocketAddr, path: &str) -> (u16, String) {
    let mut response = String::new();
    let _ = TcpStream::connect(address).and_then(|mut stream| {
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        stream.read_to_string(&mut response)
    });
    response
        .split_once("\r\n\r\n")
        .map_or((0, String::new()), |(head, body)| {
            (head[9..12].parse().unwrap(), body.to_owned())
        })
}

impl Deref for Agent {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// A killed supervisor's server ends a moment later, and has the sockets until then.
fn await_end_of_server(children: &[Pid]) {
    let is_server = |pid: &&Pid| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "nodens-server\n")
    };
    within(Duration::from_secs(10), || {
        children
            .iter()
            .filter(is_server)
            .all(|&pid| super::has_ended(pid))
    });
}

impl Drop for Agent {
    fn drop(&mut self) {
        let log = self.log();
        let children = self.children();
        let _ = self.process.0.kill();
        await_end_of_server(&children);
        if std::thread::panicking() {
            eprintln!("--- the agent's log ---\n{log}");
        } else {
            // A debug build outlives the panic of a task, which would end a release build.
            assert!(!log.contains("panicked at"), "the agent panicked:\n{log}");
        }
    }
}
