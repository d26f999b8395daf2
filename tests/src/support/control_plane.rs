//! A real etcd and kube-apiserver.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;

use super::{output, repo, run};

/// Starting an API server takes two cores for some seconds, so they start one by one.
static STARTING: Mutex<()> = Mutex::new(());

pub(crate) struct ControlPlane {
    pub dir: TempDir,
}

impl ControlPlane {
    /// With the namespace `shop`.
    pub(crate) fn start() -> Self {
        let plane = Self {
            dir: TempDir::new().unwrap(),
        };
        let turn: MutexGuard<'_, ()> = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        run(&mut plane.script("up"), "");
        drop(turn);
        plane.kubectl("create namespace shop", "");
        plane
    }

    pub(crate) fn script(&self, verb: &str) -> Command {
        let mut command = Command::new(repo("tests/lab/control-plane.sh"));
        command.arg(verb).arg(self.dir.path());
        command
    }

    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("kubeconfig")
    }

    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new("kubectl");
        command
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.dir.path().join("cache"));
        command.args(arguments.split(' '));
        command
    }

    #[track_caller]
    pub(crate) fn kubectl(&self, arguments: &str, input: &str) -> String {
        run(&mut self.command(arguments), input)
    }

    #[track_caller]
    pub(crate) fn apply(&self, yaml: &str) {
        self.kubectl("apply --validate=false -f -", yaml);
    }

    /// A kubeconfig for `user`, who may do only what RBAC grants.
    pub(crate) fn kubeconfig_as(&self, user: &str) -> PathBuf {
        let path = self.dir.path().join(format!("kubeconfig-{user}"));
        let admin = std::fs::read_to_string(self.kubeconfig()).unwrap();
        std::fs::write(&path, format!("{admin}    as: {user}\n")).unwrap();
        path
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        output(&mut self.script("down"), "");
    }
}
