//! A real etcd and kube-apiserver.

use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use super::{Lab, run};

/// Starting an API server takes two cores for some seconds, so they start one by one.
static STARTING: Mutex<()> = Mutex::new(());

/// Those that an earlier test has handed on.
static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

pub(crate) struct ControlPlane {
    pub dir: Lab,
}

impl ControlPlane {
    /// A new one with the namespace `shop`, for a test that breaks it or needs a store with no past.
    pub(crate) fn start() -> Self {
        let _turn = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        Self::up().with_shop()
    }

    /// One that holds what a new one does, and is this test's alone until it is dropped. A server
    /// is started only if no earlier test has handed one on.
    pub(crate) fn shared() -> Shared {
        let idle = || IDLE.lock().unwrap().pop();
        let plane = idle().unwrap_or_else(|| {
            let _turn = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
            idle().unwrap_or_else(Self::up)
        });
        run(&mut plane.script("reset"), "");
        Shared(Some(plane.with_shop()))
    }

    fn up() -> Self {
        let dir = Lab::new("control-plane.sh");
        run(&mut dir.script("up"), "");
        Self { dir }
    }

    fn with_shop(self) -> Self {
        self.kubectl("create namespace shop", "");
        self
    }

    pub(crate) fn script(&self, verb: &str) -> Command {
        self.dir.script(verb)
    }

    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("kubeconfig")
    }

    /// The text of that file, and the server's address in it.
    pub(crate) fn kubeconfig_and_server(&self) -> (String, String) {
        let text = std::fs::read_to_string(self.kubeconfig()).unwrap();
        let (_, rest) = text.split_once("server: https://").unwrap();
        let server = rest.lines().next().unwrap().to_owned();
        (text, server)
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

    /// Installs a CRD that takes any object. `kind` ends in "Policy".
    pub(crate) fn add_kind(&self, api_version: &str, kind: &str, scope: &str) {
        let (group, version) = api_version.split_once('/').unwrap();
        let plural = kind.to_lowercase().replace("policy", "policies");
        self.apply(&format!(
            "---\n{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: {plural}.{group}}}, \
             spec: {{group: {group}, scope: {scope}, names: {{plural: {plural}, kind: {kind}}}, versions: [{{name: {version}, served: true, \
             storage: true, schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}]}}}}"
        ));
        super::eventually("the kind is served", || {
            super::output(&mut self.command(&format!("get {plural}.{group}")), "")
                .status
                .success()
        });
    }

    /// A kubeconfig for `user`, who may do only what RBAC grants.
    pub(crate) fn kubeconfig_as(&self, user: &str) -> PathBuf {
        let path = self.dir.path().join(format!("kubeconfig-{user}"));
        let admin = std::fs::read_to_string(self.kubeconfig()).unwrap();
        std::fs::write(&path, format!("{admin}    as: {user}\n")).unwrap();
        path
    }
}

pub(crate) struct Shared(Option<ControlPlane>);

impl Deref for Shared {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.0.as_ref().unwrap()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // The server may be why the test failed.
        if !std::thread::panicking() {
            IDLE.lock().unwrap().extend(self.0.take());
        }
    }
}
