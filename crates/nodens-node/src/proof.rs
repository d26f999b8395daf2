//! Real queries, which show that the rules do what they should.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use crate::Presence;
use crate::ruleset::DIVERT_PORT;

/// Three probes in a row may be lost.
const LATELY: Duration = Duration::from_secs(10);
/// A later reply is found at the next check.
const PATIENCE: Duration = Duration::from_millis(250);
/// How long a cluster IP may go without a query before it is sent one.
const QUIET: Duration = Duration::from_mins(1);
const ID: [u8; 2] = *b"nd";

/// Asks for the API server's address, which the cluster's DNS knows without an upstream.
pub(crate) fn query(cluster_domain: &str) -> Vec<u8> {
    // Recursion desired, and one question.
    let mut packet = [&ID[..], &[1, 0, 0, 1, 0, 0, 0, 0, 0, 0]].concat();
    let name = format!("kubernetes.default.svc.{cluster_domain}");
    for label in name.split('.').filter(|label| !label.is_empty()) {
        packet.push(label.len().try_into().unwrap_or(0));
        packet.extend(label.as_bytes());
    }
    // The root, type A, class IN.
    packet.extend([0, 0, 1, 0, 1]);
    packet
}

/// From a new port each time, since a conntrack entry would outlive kube-proxy's rules.
fn send(query: &[u8], from: IpAddr, to: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((from, 0))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.send_to(query, to)?;
    Ok(socket)
}

/// Whether diverted queries are answered, in one family.
#[derive(Default)]
pub(crate) struct DivertProof {
    answered: Option<Instant>,
    waiting: Option<(UdpSocket, Instant)>,
}

impl DivertProof {
    /// Sends what the table makes of a host-network client's query, so no agent can answer it. The
    /// reply counts only if the table has made it come from `local`.
    pub(crate) fn check(&mut self, query: &[u8], local: SocketAddr, backup: IpAddr) -> bool {
        if let Some((socket, sent)) = self.waiting.take()
            && socket.set_nonblocking(true).is_ok()
            && is_answered(&socket, local)
        {
            self.answered = Some(sent);
        }
        match send(query, local.ip(), (backup, DIVERT_PORT).into()) {
            Ok(socket) if is_answered(&socket, local) => self.answered = Some(Instant::now()),
            Ok(socket) => self.waiting = Some((socket, Instant::now())),
            Err(error) => tracing::debug!(%error, %backup, "cannot send a diverted query"),
        }
        self.answered.is_some_and(|at| at.elapsed() < LATELY)
    }
}

fn is_answered(socket: &UdpSocket, local: SocketAddr) -> bool {
    let mut reply = [0; 512];
    socket
        .recv_from(&mut reply)
        .is_ok_and(|(len, from)| from == local && reply[..len].starts_with(&ID))
}

/// Whether queries for a cluster IP come to the agent. A network plugin that translates it in BPF
/// takes them before any rule can.
#[derive(Default)]
pub(crate) struct ArrivalProof {
    packets: u64,
    grew: Option<Instant>,
}

impl ArrivalProof {
    /// `None` where nothing counts them.
    pub(crate) fn check(
        &mut self,
        query: &[u8],
        taken: SocketAddr,
        presence: &Presence,
    ) -> Option<bool> {
        if self.is_recent(presence.packets(taken)?) {
            return Some(true);
        }
        if let Ok(socket) = send(query, taken.ip(), taken) {
            is_answered(&socket, taken);
        }
        Some(self.is_recent(presence.packets(taken)?))
    }

    fn is_recent(&mut self, packets: u64) -> bool {
        if std::mem::replace(&mut self.packets, packets) != packets && packets > 0 {
            self.grew = Some(Instant::now());
        }
        self.grew.is_some_and(|at| at.elapsed() < QUIET)
    }
}
