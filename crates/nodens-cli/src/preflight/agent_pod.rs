//! The agent's pod as the chart would make it, and whether the API server would admit it.

use nodens_kube::{ApiError, UserClient};
use serde_json::{Value, json};

use super::report::{Level, Report};
use crate::objects::text;

const TOPIC: &str = "admission";

/// What admission and network policies look at. A test holds it to the chart.
pub(super) fn from_values(values: &Value, image: &str) -> Value {
    let is_on_host = values["network"] != "pod";
    let mut labels = values["podLabels"].clone();
    labels["app.kubernetes.io/name"] = "nodens".into();
    let mut security = json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    let mut pod_security = json!({"seccompProfile": {"type": "RuntimeDefault"}});
    let mut ports = Value::Null;
    if is_on_host {
        security["runAsUser"] = 0.into();
        security["capabilities"]["add"] =
            json!(["NET_ADMIN", "NET_BIND_SERVICE", "SETUID", "SETGID", "KILL"]);
    } else {
        security["runAsUser"] = 65532.into();
        security["runAsNonRoot"] = true.into();
        pod_security["sysctls"] =
            json!([{"name": "net.ipv4.ip_unprivileged_port_start", "value": "53"}]);
        let name = |protocol, usual| {
            values["clusterDns"]["portNames"][protocol]
                .as_str()
                .unwrap_or(usual)
        };
        ports = json!([
            {"name": name("udp", "dns"), "containerPort": 53, "protocol": "UDP"},
            {"name": name("tcp", "dns-tcp"), "containerPort": 53, "protocol": "TCP"},
        ]);
    }
    let memory = values["resources"]["requests"]["memory"]
        .as_str()
        .unwrap_or("48Mi");
    let probe = |check| json!({"exec": {"command": ["nodens", "probe", check]}});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "nodens-preflight", "namespace": values["namespace"].as_str().unwrap_or("kube-system"), "labels": labels},
        "spec": {
            "serviceAccountName": values["serviceAccount"]["name"].as_str().unwrap_or("nodens"),
            "hostNetwork": is_on_host,
            "dnsPolicy": "Default",
            "priorityClassName": "system-node-critical",
            "tolerations": [{"operator": "Exists"}],
            "securityContext": pod_security,
            "containers": [{
                "name": "nodens",
                "image": image,
                "securityContext": security,
                "resources": {"requests": {"cpu": "100m", "memory": memory}},
                "ports": ports,
                "readinessProbe": probe("ready"),
                "livenessProbe": probe("live"),
            }],
        },
    })
}

/// A DaemonSet whose pods are refused is itself accepted, so Helm would wait until its timeout.
pub(super) async fn try_admission(api: &UserClient, image: &str, report: &mut Report) {
    let mut pod = from_values(&report.values, image);
    // The agents' own does not exist yet.
    pod["spec"]["serviceAccountName"] = "default".into();
    let path = format!(
        "/api/v1/namespaces/{}/pods",
        text(&pod["metadata"]["namespace"])
    );
    let (level, text) = match api.dry_run(&path, &pod).await {
        Ok(()) => (
            Level::Found,
            "the API server would admit the agent's pod".to_owned(),
        ),
        Err(ApiError::Refused(why))
            if !why.contains("cannot create resource")
                && !why.contains("looking up service account") =>
        {
            (
                Level::Harm,
                format!("the API server would refuse the agents' pods: {why}"),
            )
        }
        Err(error) => (Level::Unchecked, format!("could not check: {error}")),
    };
    report.say(level, TOPIC, text);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_part(part: &Value, whole: &Value) -> bool {
        match part {
            Value::Object(fields) => fields
                .iter()
                .all(|(key, value)| is_part(value, &whole[key])),
            Value::Array(list) => list
                .iter()
                .enumerate()
                .all(|(at, value)| is_part(value, &whole[at])),
            _ => part == whole,
        }
    }

    #[test]
    fn the_pod_is_the_charts() {
        let manifests = include_str!("../../../../manifests/nodens.yaml");
        let objects: Vec<Value> = serde_saphyr::from_multiple(manifests).unwrap();
        let daemon_set = objects.iter().find(|object| object["kind"] == "DaemonSet");
        let charts = &daemon_set.unwrap()["spec"]["template"]["spec"];
        let ours = &from_values(&json!({}), text(&charts["containers"][0]["image"]))["spec"];
        assert!(is_part(ours, charts), "{ours:#}");
        for path in [
            "/securityContext",
            "/containers/0/securityContext",
            "/containers/0/resources",
        ] {
            assert_eq!(ours.pointer(path), charts.pointer(path));
        }
    }
}
