//! The agents' pods, and the pod that a user asks about.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Context as _, Result};
use nodens_kube::{ApiError, UserClient};
use serde_json::Value;

use crate::objects::{items, text};
use nodens_control::client::Agent;

/// A name that can stand in a URL as it is.
pub(crate) fn object_name(typed: &str) -> Result<String, String> {
    let name = typed.to_ascii_lowercase();
    let is_valid = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && (name.chars())
            .all(|character| character.is_ascii_alphanumeric() || matches!(character, '-' | '.'));
    is_valid
        .then_some(name)
        .ok_or_else(|| format!("{typed:?} is not the name of a Kubernetes object"))
}

#[derive(Clone)]
pub(crate) struct PodName {
    pub namespace: String,
    pub name: String,
}

impl FromStr for PodName {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let (namespace, name) = typed.split_once('/').ok_or("expected NAMESPACE/NAME")?;
        Ok(Self {
            namespace: object_name(namespace)?,
            name: object_name(name)?,
        })
    }
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub(crate) struct ClientPod {
    pub name: PodName,
    pub node: String,
    pub addresses: Vec<IpAddr>,
    pub is_on_host_network: bool,
    pub spec: Value,
}

impl ClientPod {
    pub(crate) async fn find(api: &UserClient, name: &PodName) -> Result<Self> {
        let path = format!("/api/v1/namespaces/{}/pods/{}", name.namespace, name.name);
        let pod = api.get(&path).await;
        let pod = pod.with_context(|| format!("cannot read the pod {name}"))?;
        let spec = &pod["spec"];
        let node = spec["nodeName"].as_str();
        let addresses = items(&pod["status"]["podIPs"]).map(|address| text(&address["ip"]).parse());
        let is_on_host_network = spec["hostNetwork"] == true;
        Ok(Self {
            name: name.clone(),
            node: (node.with_context(|| format!("the pod {name} has no node yet"))?).to_owned(),
            addresses: addresses.flatten().collect(),
            is_on_host_network,
            spec: spec.clone(),
        })
    }
}

#[derive(Clone)]
pub(crate) struct AgentPod {
    pub node: String,
    pub namespace: String,
    pub name: String,
    /// Of its chart.
    pub version: String,
    /// Why its container does not run, such as `CrashLoopBackOff`.
    pub not_running: Option<String>,
    pub is_ready: bool,
    pub restarts: u64,
    /// How its container last ended, if it has.
    pub last_end: Option<End>,
    /// Of `/metrics`.
    pub port: u16,
    pub is_on_host_network: bool,
    pub logs_only_errors: bool,
}

#[derive(Clone)]
pub(crate) struct End {
    /// Such as `OOMKilled, with exit status 137`.
    pub how: String,
    pub time: String,
    /// Whether another container has taken its place.
    pub is_previous: bool,
}

impl AgentPod {
    fn new(pod: &Value) -> Self {
        let mut containers = items(&pod["status"]["containerStatuses"]);
        let container = containers.find(|container| container["name"] == "nodens");
        let state = container.map_or(&Value::Null, |container| &container["state"]);
        let reasons = [
            &state["waiting"]["reason"],
            &state["terminated"]["reason"],
            &pod["status"]["phase"],
        ];
        let reason = reasons.into_iter().find_map(Value::as_str);
        // Until it is scheduled, a DaemonSet's pod has its node only in its affinity.
        let pinned = "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";
        let node = ["/nodeName", pinned].map(|path| pod["spec"].pointer(path));
        let status = container.unwrap_or(&Value::Null);
        let ends = [
            (&state["terminated"], false),
            (&status["lastState"]["terminated"], true),
        ];
        let last_end = ends.into_iter().find(|(end, _)| !end.is_null());
        let words = items(&pod["spec"]["containers"][0]["args"])
            .map(text)
            .collect::<Vec<_>>();
        let words = words.join(" ").to_ascii_lowercase();
        let mut arguments =
            items(&pod["spec"]["containers"][0]["args"]).skip_while(|it| *it != "--admin");
        let port = arguments
            .nth(1)
            .and_then(|it| text(it).rsplit(':').next()?.parse().ok());
        Self {
            is_ready: status["ready"] == true,
            restarts: status["restartCount"].as_u64().unwrap_or(0),
            last_end: last_end.map(|(end, is_previous)| End {
                how: format!(
                    "{}, with exit status {}",
                    text(&end["reason"]),
                    end["exitCode"]
                ),
                time: text(&end["finishedAt"]).to_owned(),
                is_previous,
            }),
            port: port.unwrap_or(9253),
            is_on_host_network: pod["spec"]["hostNetwork"] == true,
            logs_only_errors: words.replace('=', " ").contains("--log-level error"),
            node: node
                .into_iter()
                .flatten()
                .next()
                .map_or("", text)
                .to_owned(),
            namespace: text(&pod["metadata"]["namespace"]).to_owned(),
            name: text(&pod["metadata"]["name"]).to_owned(),
            version: text(&pod["metadata"]["labels"]["app.kubernetes.io/version"]).to_owned(),
            not_running: (state["running"].is_null())
                .then(|| reason.unwrap_or("Unknown").to_owned()),
        }
    }

    /// `options` are those of the API, such as `previous=true`.
    pub(crate) async fn log(&self, api: &UserClient, options: &str) -> Result<String> {
        let Self {
            namespace, name, ..
        } = self;
        let path = format!(
            "/api/v1/namespaces/{namespace}/pods/{name}/log?container=nodens&timestamps=true&{options}"
        );
        Ok(api.text(&path).await?.1)
    }

    /// The status and the body of a page of its admin port, through the API server's proxy.
    pub(crate) async fn page(
        &self,
        api: &UserClient,
        page: &str,
    ) -> Result<(u16, String), ApiError> {
        let Self {
            namespace,
            name,
            port,
            ..
        } = self;
        api.text(&format!(
            "/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy/{page}"
        ))
        .await
    }

    pub(crate) fn agent(&self, api: &UserClient) -> Agent {
        Agent::InPod {
            api: api.clone(),
            node: self.node.clone(),
            namespace: self.namespace.clone(),
            pod: self.name.clone(),
        }
    }
}

/// On these nodes or, if there are none, on all. A node has two in a rollout.
///
/// Any tenant can give a pod the agents' label. So they are looked for only in the namespace that
/// the chart's `ClusterRoleBinding` names, or else in `kube-system`.
pub(crate) async fn agent_pods(api: &UserClient, nodes: &[String]) -> Result<Vec<AgentPod>> {
    let binding = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/nodens";
    let binding = api.get(binding).await.unwrap_or_default();
    let namespace = binding["subjects"][0]["namespace"].as_str();
    let path = format!(
        "/api/v1/namespaces/{}/pods",
        namespace.unwrap_or("kube-system")
    );
    let fields = match nodes {
        [node] => Some(format!("spec.nodeName={node}")),
        _ => None,
    };
    let labels = Some("app.kubernetes.io/name=nodens");
    let pods = api
        .list(&path, labels, fields.as_deref(), AgentPod::new)
        .await;
    let mut pods = pods.context("cannot list the agents' pods")?;
    pods.retain(|pod| nodes.is_empty() || nodes.contains(&pod.node));
    pods.sort_by(|a, b| (&a.node, &a.name).cmp(&(&b.node, &b.name)));
    Ok(pods)
}
