//! A way to the real API server that can be cut, stalled or made to lie.

use std::io::{Read as _, Write as _};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::thread::{sleep, spawn};
use std::time::Duration;

use super::{ControlPlane, Process, eventually, kubeconfig_for, loopback, text};

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Fault {
    #[default]
    None,
    /// Connections are closed, old and new.
    Cut,
    /// Connections stay open, and pass nothing ever again.
    Silent,
    /// Connections stay open, and what they carry waits until the fault ends.
    Stalled,
    /// Watches get this status line and these headers, until their resource has been listed anew.
    Watches(&'static str),
}

#[derive(Default)]
struct State {
    fault: Fault,
    /// Connections from an earlier epoch pass nothing.
    epoch: u32,
    connections: Vec<TcpStream>,
    requests: Vec<String>,
    relisted: Vec<String>,
}

pub(crate) struct Proxy {
    pub kubeconfig: PathBuf,
    state: Arc<Mutex<State>>,
    /// `kubectl proxy` adds TLS and credentials, so that requests can be read here.
    kubectl: Mutex<Option<Process>>,
    back: SocketAddr,
}

impl Proxy {
    pub(crate) fn new(plane: &ControlPlane) -> Self {
        let front = loopback(8000);
        let back = loopback(8001);
        let kubeconfig = plane.dir.path().join(format!("kubeconfig-{}", front.ip()));
        std::fs::write(&kubeconfig, kubeconfig_for(front)).unwrap();
        let listener = TcpListener::bind(front).unwrap();
        let state = Arc::<Mutex<State>>::default();
        let shared = Arc::clone(&state);
        spawn(move || {
            for client in listener.incoming().flatten() {
                relay(&shared, client, back);
            }
        });
        let proxy = Self {
            kubeconfig,
            state,
            kubectl: Mutex::default(),
            back,
        };
        proxy.lead_to(plane);
        proxy
    }

    pub(crate) fn lead_to(&self, plane: &ControlPlane) {
        let mut kubectl = self.kubectl.lock().unwrap();
        *kubectl = None;
        let mut command = plane.command(&format!(
            "proxy --address {} --port 8001 --accept-hosts .*",
            self.back.ip()
        ));
        *kubectl = Some(Process::spawn(
            command.stdout(Stdio::null()).stderr(Stdio::null()),
        ));
        eventually("kubectl proxy listens", || {
            TcpStream::connect(self.back).is_ok()
        });
    }

    pub(crate) fn set(&self, fault: Fault) {
        let mut state = self.state.lock().unwrap();
        state.fault = fault;
        state.relisted.clear();
        match fault {
            Fault::None | Fault::Stalled => {}
            Fault::Silent => state.epoch += 1,
            Fault::Cut | Fault::Watches(_) => {
                for connection in state.connections.drain(..) {
                    let _ = connection.shutdown(Shutdown::Both);
                }
            }
        }
    }

    /// The request lines so far.
    pub(crate) fn requests(&self) -> Vec<String> {
        self.state.lock().unwrap().requests.clone()
    }
}

fn relay(shared: &Arc<Mutex<State>>, client: TcpStream, back: SocketAddr) {
    let mut state = shared.lock().unwrap();
    if state.fault == Fault::Cut {
        return;
    }
    state.connections.push(client.try_clone().unwrap());
    if state.fault == Fault::Silent {
        return;
    }
    let server = TcpStream::connect(back).unwrap();
    let epoch = state.epoch;
    for (mut from, mut to) in [
        (client.try_clone().unwrap(), server.try_clone().unwrap()),
        (server, client),
    ] {
        let shared = Arc::clone(shared);
        to.set_nodelay(true).unwrap();
        spawn(move || {
            let mut buffer = [0; 16 << 10];
            while let Ok(len @ 1..) = from.read(&mut buffer) {
                while shared.lock().unwrap().fault == Fault::Stalled {
                    sleep(Duration::from_millis(5));
                }
                let mut state = shared.lock().unwrap();
                if state.epoch != epoch {
                    return;
                }
                let refusal = buffer
                    .starts_with(b"GET /")
                    .then(|| state.judge(&text(&buffer[..len])))
                    .flatten();
                drop(state);
                let _ = match refusal {
                    Some(head) => write!(from, "HTTP/1.1 {head}\r\nContent-Length: 0\r\n\r\n"),
                    None => to.write_all(&buffer[..len]),
                };
            }
            if shared.lock().unwrap().epoch == epoch {
                let _ = to.shutdown(Shutdown::Both);
            }
        });
    }
}

impl State {
    fn judge(&mut self, request: &str) -> Option<&'static str> {
        let line = request.lines().next().unwrap();
        self.requests.push(line.to_owned());
        let path = line.split('?').next().unwrap().to_owned();
        match self.fault {
            Fault::Watches(head) if line.contains("watch=true") => {
                (!self.relisted.contains(&path)).then_some(head)
            }
            _ => {
                self.relisted
                    .extend((!line.contains("fieldSelector")).then_some(path));
                None
            }
        }
    }
}
