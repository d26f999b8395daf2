//! Real queries, which show that the rules do what they should.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodens_metrics::{self as metrics, Registry};
use parking_lot::Mutex;

use crate::presence::Presence;
use crate::ruleset::DIVERT_PORT;

/// Three probes in a row may be lost.
const PROOF_LIFETIME: Duration = Duration::from_secs(10);
/// A later reply is found at the next check.
const REPLY_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a cluster IP may go without a query before it is sent one.
const IDLE_PROBE_INTERVAL: Duration = Duration::from_mins(1);
/// For how long a pod's query shows that pods reach the agent.
const POD_QUERY_LIFETIME: Duration = Duration::from_mins(10);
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
    socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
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
        self.answered
            .is_some_and(|at| at.elapsed() < PROOF_LIFETIME)
    }
}

/// SERVFAIL is no answer. A denial is, since the name may be in the wrong cluster domain. So is a
/// refusal, since an `acl` may allow the pods and not the node.
fn is_answered(socket: &UdpSocket, local: SocketAddr) -> bool {
    const NOERROR_NXDOMAIN_REFUSED: [u8; 3] = [0, 3, 5];
    let mut reply = [0; 512];
    socket.recv_from(&mut reply).is_ok_and(|(len, from)| {
        from == local
            && len > 3
            && reply.starts_with(&ID)
            && NOERROR_NXDOMAIN_REFUSED.contains(&(reply[3] & 0xf))
    })
}

/// Who reaches the agent at a cluster IP.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arrivals {
    /// Nothing counts them, or it is too soon to say.
    Unknown,
    /// Not even the agent's own query.
    None,
    /// That proves nothing for pods, whose packets a network plugin may translate as they leave.
    OnlyTheNode,
    Pods,
}

/// Whether queries for a cluster IP come to the agent. A network plugin that translates it in BPF
/// takes them before any rule can.
pub(crate) struct ArrivalProof {
    since: Instant,
    all: Growth,
    of_pods: Growth,
}

#[derive(Default)]
struct Growth {
    packets: u64,
    grew: Option<Instant>,
}

impl Growth {
    fn is_within(&mut self, span: Duration, packets: u64) -> bool {
        if std::mem::replace(&mut self.packets, packets) != packets && packets > 0 {
            self.grew = Some(Instant::now());
        }
        self.grew.is_some_and(|at| at.elapsed() < span)
    }
}

impl ArrivalProof {
    pub(crate) fn new() -> Self {
        Self {
            since: Instant::now(),
            all: Growth::default(),
            of_pods: Growth::default(),
        }
    }

    pub(crate) fn check(
        &mut self,
        query: &[u8],
        taken: SocketAddr,
        presence: &Presence,
    ) -> Arrivals {
        let Some(packets) = presence.packets(taken) else {
            return Arrivals::Unknown;
        };
        if !self.all.is_within(IDLE_PROBE_INTERVAL, packets.all) {
            if let Ok(socket) = send(query, taken.ip(), taken) {
                is_answered(&socket, taken);
            }
            let packets = presence.packets(taken).unwrap_or(packets);
            if !self.all.is_within(IDLE_PROBE_INTERVAL, packets.all) {
                return Arrivals::None;
            }
        }
        if self.of_pods.is_within(POD_QUERY_LIFETIME, packets.of_pods) {
            Arrivals::Pods
        } else if self.since.elapsed() < IDLE_PROBE_INTERVAL {
            Arrivals::Unknown
        } else {
            Arrivals::OnlyTheNode
        }
    }
}

/// `node_fail_open`. It falls by itself if the set-up hangs, and so proves nothing any more.
#[derive(Clone, Debug, Default)]
pub(crate) struct FailOpenGauge(Arc<Mutex<BTreeMap<&'static str, Option<Instant>>>>);

impl FailOpenGauge {
    pub(crate) fn set(&self, family: &'static str, works: bool) {
        self.0.lock().insert(family, works.then(Instant::now));
    }

    pub(crate) fn register(registry: &mut Registry) -> Self {
        let gauge = Self::default();
        let scraped = gauge.clone();
        metrics::on_scrape(registry, move |out| {
            let families = scraped.0.lock();
            let series = families.iter().map(|(&family, proven)| {
                let works = proven.is_some_and(|at| at.elapsed() < PROOF_LIFETIME);
                ([family], i64::from(works))
            });
            out.gauge(&metrics::NODE_FAIL_OPEN, series)
        });
        gauge
    }
}
