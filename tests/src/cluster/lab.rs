//! Starting and driving the one-node cluster of `tests/lab/cluster.sh`.

use std::fs::{self, File};
use std::process::Command;

use nix::sys::socket::{setsockopt, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use tempfile::TempDir;

use crate::support::{Namespace, eventually, nodens, output, repo, run, sh, text};

pub(super) struct Cluster {
    node: Node,
    /// The network of the pod `client`, which has glibc's `getent`.
    pub pod: Namespace,
}

struct Node {
    dir: TempDir,
}

impl Node {
    fn script(&self, verb: &str) -> Command {
        let mut command = Command::new(repo("tests/lab/cluster.sh"));
        command.current_dir(repo("")).arg(verb).arg(self.dir.path());
        command
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = self.script("exec");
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
        output(&mut self.script("down"), "");
    }
}

impl Cluster {
    /// With the image loaded, CoreDNS running, and a client pod.
    pub(super) fn up(proxy_mode: &str) -> Self {
        let node = Node {
            dir: TempDir::new().unwrap(),
        };
        let dir = node.dir.path().display();
        run(
            Command::new(repo("scripts/image"))
                .arg(format!("{dir}/nodens.tar"))
                .env("NODENS", nodens().get_program()),
            "",
        );
        run(node.script("up").env("PROXY_MODE", proxy_mode), "");
        let setup = format!(
            "ctr --namespace k8s.io images import {dir}/nodens.tar
             cc -o {dir}/resolve-glibc tests/lab/resolve.c; musl-gcc -static -o {dir}/resolve-musl tests/lab/resolve.c
             tests/lab/cluster.sh import {dir} localhost/client:test $(command -v busybox getent) {dir}/resolve-*
             kubectl apply -f tests/lab/coredns.yaml
             kubectl run client --image localhost/client:test --command -- sleep 987654321
             kubectl -n kube-system rollout status deployment/coredns --timeout 90s
             kubectl wait pod/client --for condition=Ready --timeout 90s"
        );
        run(&mut node.shell(&setup), "");
        node.enlarge_the_buffer_of_coredns();
        let cluster = Self {
            pod: node.network("-xf 'sleep 987654321'"),
            node,
        };
        // kube-proxy writes each family's rules by itself.
        for address in ["10.96.0.10", "fd00:10:96::a"] {
            let dig = format!(
                "dig +short +time=1 +tries=1 @{address} kubernetes.default.svc.cluster.local || true"
            );
            eventually(&format!("CoreDNS answers at {address}"), || {
                cluster.pod.run(|| sh(&dig)) == "10.96.0.1\n"
            });
        }
        cluster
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

    /// On the node, which sees only this cluster's processes.
    pub(super) fn agent_pid(&self) -> u32 {
        self.sh("pgrep -f '^/bin/nodens serve'")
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
