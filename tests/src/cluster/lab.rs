//! Starting and driving the one-node cluster of `tests/lab/cluster.sh`.

use std::fs::{self, File};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use nix::sys::socket::{setsockopt, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::support::{Lab, Namespace, eventually, nodens, output, repo, run, sh, text};

pub(super) struct Cluster {
    node: Node,
    proxy_mode: &'static str,
    /// [`Self::traces`] before any agent ran.
    pub first_traces: String,
    /// The network of the pod `client`, which has glibc's `getent`.
    pub pod: Namespace,
}

struct Node {
    dir: Lab,
}

impl Node {
    fn shell(&self, script: &str) -> Command {
        let mut command = self.dir.script("exec");
        command
            .env("HOME", self.dir.path())
            .args(["bash", "-euo", "pipefail", "-c", script]);
        command
    }

    /// The network of the process that `pgrep` finds on the node.
    fn network(&self, pattern: &str) -> Namespace {
        let pid = run(&mut self.shell(&format!("pgrep {pattern}")), "");
        let init = fs::read_to_string(self.dir.path().join("node.pid")).unwrap();
        Namespace(
            File::open(format!(
                "/proc/{}/root/proc/{}/ns/net",
                init.trim(),
                pid.trim()
            ))
            .unwrap(),
        )
    }

    /// The default buffer holds 64 ms of the tests' load, and on two cores a starting container keeps
    /// CoreDNS waiting for longer. What it then drops would count against the agent. It has no
    /// setting for this, and the sysctl is the whole machine's.
    fn enlarge_the_buffer_of_coredns(&self) {
        let owner = self
            .network("-x coredns")
            .run(|| sh(r"ss -Hulpn | grep -oP '(pid|fd)=\K\d+'"));
        let numbers: Vec<i32> = owner
            .lines()
            .map(|number| number.parse().unwrap())
            .collect();
        let [pid, fd] = numbers.try_into().expect("CoreDNS has one UDP socket");
        let process = pidfd_open(Pid::from_raw(pid).unwrap(), PidfdFlags::empty()).unwrap();
        let socket = pidfd_getfd(process, fd, PidfdGetfdFlags::empty()).unwrap();
        setsockopt(&socket, sockopt::RcvBufForce, &(16 << 20)).unwrap();
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let report = "kubectl get pods -A --request-timeout 5s; tail -n 40 /var/log/pods/*nodens*/*/*.log";
            eprintln!("{}", text(&output(&mut self.shell(report), "").stdout));
        }
    }
}

impl Cluster {
    /// Runs `test` with the cluster to itself. It gets the one that the last test left, unless that
    /// test failed or had another mode of kube-proxy.
    pub(super) fn with(proxy_mode: &'static str, test: impl FnOnce(&Self)) {
        static KEPT: Mutex<Option<Cluster>> = Mutex::new(None);
        let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
        let fitting = kept.take().filter(|left| left.proxy_mode == proxy_mode);
        let cluster = fitting.unwrap_or_else(|| Self::up(proxy_mode));
        test(&cluster);
        *kept = Some(cluster);
    }

    /// With the image loaded, CoreDNS running, and a client pod.
    fn up(proxy_mode: &'static str) -> Self {
        let node = Node {
            dir: Lab::new("cluster.sh"),
        };
        let dir = node.dir.path().display();
        run(
            Command::new(repo("scripts/image"))
                .arg(format!("{dir}/nodens.tar"))
                .env("NODENS", nodens().get_program()),
            "",
        );
        run(node.dir.script("up").env("PROXY_MODE", proxy_mode), "");
        let setup = format!(
            "ctr --namespace k8s.io images import {dir}/nodens.tar
             cc -o {dir}/resolve-glibc tests/lab/resolve.c; musl-gcc -static -o {dir}/resolve-musl tests/lab/resolve.c
             tests/lab/cluster.sh import {dir} localhost/client:test $(command -v busybox getent) {dir}/resolve-*
             kubectl apply -f tests/lab/coredns.yaml
             kubectl run client --image localhost/client:test --command -- sleep 987654321
             kubectl wait pod/client --for condition=Ready --timeout 90s"
        );
        run(&mut node.shell(&setup), "");
        let mut cluster = Self {
            pod: node.network("-xf 'sleep 987654321'"),
            node,
            proxy_mode,
            first_traces: String::new(),
        };
        cluster.await_coredns();
        cluster.first_traces = cluster.traces();
        cluster
    }

    /// Until the newest pod of CoreDNS is the only one, and answers.
    pub(super) fn await_coredns(&self) {
        self.sh("kubectl -n kube-system rollout status deployment/coredns --timeout 90s");
        eventually("one CoreDNS runs", || self.sh("pgrep -cx coredns") == "1\n");
        self.node.enlarge_the_buffer_of_coredns();
        // kube-proxy writes each family's rules by itself.
        for address in super::CLUSTER_IP {
            eventually(&format!("CoreDNS answers at {address}"), || {
                self.resolves(address)
            });
        }
    }

    /// What an agent could leave behind on the node.
    pub(super) fn traces(&self) -> String {
        self.sh(
            "ip -oneline address show lo; nft list tables; nft list ruleset | sed -n /nodens:/p",
        )
    }

    /// Starts a pod in a new namespace, and gives its network. `number` tells its process from the others.
    pub(super) fn add_pod(&self, namespace: &str, name: &str, number: u32) -> Namespace {
        self.sh(&format!(
            "kubectl get namespace {namespace} || kubectl create namespace {namespace}
             until kubectl -n {namespace} get serviceaccount default; do sleep 0.1; done
             kubectl -n {namespace} run {name} --image localhost/client:test --overrides '{{\"spec\": {{\"terminationGracePeriodSeconds\": 0}}}}' --command -- sleep 9876{number}
             kubectl -n {namespace} wait pod/{name} --for condition=Ready --timeout 90s"
        ));
        self.node.network(&format!("-xf 'sleep 9876{number}'"))
    }

    /// Runs a script in each of some new Jobs of one CronJob, and gives what they print.
    pub(super) fn run_jobs(&self, namespace: &str, count: usize, script: &str) -> String {
        self.sh(&format!(
            "k() {{ kubectl -n {namespace} \"$@\"; }}
             k create cronjob report --schedule '0 0 31 2 *' --restart Never --image localhost/client:test -- sh -c '{script}' >&2
             for n in $(seq {count}); do k create job report-$((EPOCHSECONDS / 60 - 2 * n)) --from cronjob/report >&2; done
             k wait jobs --all --for condition=Complete --timeout 90s >&2
             k logs -l job-name --tail -1
             k delete cronjob report --cascade=foreground >&2"
        ))
    }

    pub(super) fn dir(&self) -> &std::path::Path {
        self.node.dir.path()
    }

    /// A script for the node, in the repository's folder.
    pub(super) fn shell(&self, script: &str) -> Command {
        self.node.shell(script)
    }

    #[track_caller]
    pub(super) fn sh(&self, script: &str) -> String {
        run(&mut self.shell(script), "")
    }

    #[track_caller]
    pub(super) fn apply(&self, yaml: &str) {
        run(&mut self.shell("kubectl apply -f -"), yaml);
    }

    /// Until the new pod is available and the old one gone.
    #[track_caller]
    pub(super) fn await_rollout(&self) {
        self.sh("kubectl -n kube-system rollout status daemonset/nodens --timeout 120s");
        let pods = "kubectl -n kube-system get pods -l app.kubernetes.io/name=nodens -o name";
        eventually("one pod is left", || self.sh(pods).lines().count() == 1);
    }

    /// Makes the kubelet look at the agent's pod now, not at its next turn.
    pub(super) fn touch_the_pod(&self) {
        self.sh("kubectl -n kube-system annotate --overwrite pods -l app.kubernetes.io/name=nodens touched=$RANDOM");
    }

    /// The supervisor's, on the node, which sees only this cluster's processes.
    pub(super) fn agent_pid(&self) -> u32 {
        self.sh("pgrep --oldest -f '^/bin/nodens serve'")
            .trim()
            .parse()
            .unwrap()
    }

    pub(super) fn api_pid(&self) -> u32 {
        fs::read_to_string(self.dir().join("run/kube-apiserver.pid"))
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    }
}
