//! Starting and driving the one-node cluster of `tests/lab/cluster.sh`.

use std::fs::{self, File};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Namespace, eventually, nodens, output, repo, run, text};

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
        command.env("HOME", self.dir.path()).args(["bash", "-euo", "pipefail", "-c", script]);
        command
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let report =
                "kubectl get pods -A --request-timeout 5s; tail -n 40 /var/log/pods/*nodens*/*/*.log";
            eprintln!("{}", text(&output(&mut self.shell(report), "").stdout));
        }
        output(&mut self.script("down"), "");
    }
}

impl Cluster {
    /// With the image loaded, CoreDNS running, and a client pod.
    pub(super) fn up(proxy_mode: &str) -> Self {
        let node = Node { dir: TempDir::new().unwrap() };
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
             kubectl wait pod/client --for condition=Ready --timeout 90s
             pgrep -xf 'sleep 987654321'"
        );
        let printed = run(&mut node.shell(&setup), "");
        let init = fs::read_to_string(node.dir.path().join("node.pid")).unwrap();
        let network = format!("/proc/{}/root/proc/{}/ns/net", init.trim(), printed.lines().last().unwrap());
        let cluster = Self { node, pod: Namespace(File::open(network).unwrap()) };
        eventually("kube-proxy knows CoreDNS", || {
            cluster.sh("dig +short +time=1 +tries=1 @10.96.0.10 kubernetes.default.svc.cluster.local || true")
                == "10.96.0.1\n"
        });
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
        self.sh("pgrep -f '^/bin/nodens serve'").trim().parse().unwrap()
    }

    pub(super) fn api_pid(&self) -> u32 {
        fs::read_to_string(self.dir().join("run/kube-apiserver.pid")).unwrap().trim().parse().unwrap()
    }
}
