//! The real image and manifests, on a one-node cluster with a real kubelet, containerd and
//! kube-proxy. These need root.
//!
//! A cluster takes a while to start, so a test that passes leaves it to the next. Each test first
//! installs what it needs, which costs a rollout only if the last test needed something else.

mod dns_policies;
mod iptables;
mod lab;
mod network_policies;
mod nftables;
mod operator;
mod prometheus;
mod tickets;
mod upgrade;
mod who;

use std::net::SocketAddr;
use std::time::Duration;

use self::lab::Cluster;
use crate::support::{Client, Load, eventually, nodens, query, sh, summary, within};

const API: (&str, &str) = ("kubernetes.default.svc A", "A 10.96.0.1");
const LINK_LOCAL: [&str; 2] = ["169.254.20.10:53", "[fd00:169:254:20::10]:53"];
const CLUSTER_IP: [&str; 2] = ["10.96.0.10:53", "[fd00:10:96::a]:53"];
const EVERYWHERE: [&str; 4] = [LINK_LOCAL[0], LINK_LOCAL[1], CLUSTER_IP[0], CLUSTER_IP[1]];
/// Chart values that take out the waits meant for a fleet.
const NO_WAITS: &str = "--set listSpread=0,rollout.minReadySeconds=0";
/// The most queries of one load that may wait in a live agent's socket: those of half a second.
const MAX_QUEUED: usize = 500;

impl Cluster {
    /// What is lost at each address while `story` runs. A pod sends 1,000 queries a second, shared among the
    /// addresses. At more, CoreDNS itself drops some on a busy machine, while the node fails open to it.
    fn losses<const N: usize>(
        &self,
        what: &str,
        addresses: [&str; N],
        story: impl FnOnce(),
    ) -> [usize; N] {
        let interval = std::time::Duration::from_millis(N as u64);
        let load = |address| Load::paced(Client::routed(address), API.0, &[API.1], interval);
        let loads = self.pod.run(|| addresses.map(load));
        story();
        let lost = loads.map(Load::lost);
        println!("{what}: {addresses:?} lost {lost:?}");
        lost
    }

    /// Only nodens has this name, and only CoreDNS denies it.
    fn agent_answers(&self, address: &str) -> bool {
        self.pod
            .run(|| Client::routed(address).ask("dns-version A"))
            == "NODATA"
    }

    fn agent_answers_everywhere(&self) -> bool {
        EVERYWHERE.iter().all(|address| self.agent_answers(address))
    }

    /// Whoever answers. It is false, and no failure, if nobody does.
    fn resolves(&self, address: &str) -> bool {
        let ip = address.parse::<SocketAddr>().unwrap().ip();
        let dig = format!(
            "dig +short +time=1 +tries=1 @{ip} kubernetes.default.svc.cluster.local || true"
        );
        self.pod.run(|| sh(&dig)) == "10.96.0.1\n"
    }

    /// Kills the agent, and keeps the kubelet from starting it again until `story` is over.
    fn without_the_agent(&self, story: impl FnOnce()) {
        let pid = self.agent_pid();
        self.sh(&format!(
            "kill -STOP $(pgrep -x kubelet); kill -KILL {pid}; while [[ -e /proc/{pid} ]]; do sleep 0.01; done"
        ));
        story();
        self.sh("kill -CONT $(pgrep -x kubelet)");
    }

    fn fails_open(&self) {
        self.without_the_agent(|| {
            for address in EVERYWHERE {
                eventually(&format!("CoreDNS answers at {address}"), || {
                    self.resolves(address)
                });
            }
        });
        self.await_the_agent();
    }

    fn await_the_agent(&self) {
        eventually("the agent is back", || {
            self.touch_the_pod();
            LINK_LOCAL.iter().all(|address| self.resolves(address))
                && self.agent_answers_everywhere()
        });
    }

    /// Ends the agent and takes away its addresses and rules, as a reboot does. The kubelet then
    /// starts the same pod again.
    fn reboot(&self) {
        self.without_the_agent(|| {
            self.sh(&format!("{} teardown", nodens().get_program().display()));
            assert_eq!(self.traces(), self.first_traces);
        });
    }

    fn roll_out(&self) {
        self.sh("kubectl -n kube-system rollout restart daemonset/nodens");
        self.await_rollout();
    }

    fn survives_kills(&self, kills: usize) {
        let load = |address| Load::start(Client::routed(address), API.0, API.1);
        let loads = self.pod.run(|| EVERYWHERE.map(load));
        let positions = || loads.each_ref().map(Load::position);
        let mut deaths = Vec::new();
        let mut asked_while_down = 0;
        for _ in 0..kills {
            let pid = self.agent_pid();
            let before = positions();
            self.sh(&format!(
                "kill -KILL {pid}; while [[ -e /proc/{pid} ]]; do sleep 0.01; done"
            ));
            deaths.push((before, positions()));
            for address in EVERYWHERE {
                let (right, who) = self
                    .pod
                    .run(|| {
                        [API.0, "dns-version A"]
                            .map(|question| summary(&Client::routed(address).tcp(&query(question))))
                    })
                    .into();
                assert_eq!(right, API.1);
                asked_while_down += usize::from(who == "NXDOMAIN");
            }
            eventually("the agent is back", || {
                let back = within(Duration::from_secs(2), || self.agent_answers_everywhere());
                // After a back-off, however short, the kubelet rests for 10 s or more.
                if !back {
                    self.touch_the_pod();
                }
                back
            });
        }
        assert!(asked_while_down >= EVERYWHERE.len());
        let lost = loads.map(Load::lost_queries);
        let counts = lost.each_ref().map(Vec::len);
        println!("{kills} kills: {EVERYWHERE:?} lost {counts:?}");
        // The queries in the agent's sockets die with it, and their number depends on the machine.
        // From the end of the process until well after its restart, none may be lost.
        for (n, lost) in lost.iter().enumerate() {
            let died_with_it = |query: &usize| {
                (deaths.iter()).any(|(before, gone)| {
                    (before[n].saturating_sub(MAX_QUEUED)..gone[n]).contains(query)
                })
            };
            assert!(lost.iter().all(died_with_it), "{deaths:?}: {lost:?}");
        }
    }
}
