//! What an agent tells of itself, and `nodens status` where no agent can be reached.

use std::io::{BufRead as _, BufReader, Write as _};
use std::process::Stdio;

use hickory_proto::op::ResponseCode;
use serde_json::Value;

use super::exit_status::status_with_closed_output;
use crate::support::{
    Agent, ControlPlane, Launch, Mock, Process, assert_has, cluster_ip, deny, eventually, nodens,
    output, text,
};

/// As `nodens status` asks, through the API.
fn status(agent: &Agent) -> Value {
    let mut relay = agent.tool("relay");
    let mut relay = Process::spawn(relay.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut stdin = relay.0.stdin.take().unwrap();
    stdin.write_all(b"\"status\"\n").unwrap();
    let line = BufReader::new(relay.0.stdout.take().unwrap())
        .lines()
        .next();
    serde_json::from_str::<Value>(&line.unwrap().unwrap()).unwrap()["Ok"].take()
}

#[test]
fn an_agent_tells_its_failures_and_the_settings_that_it_really_runs() {
    let upstream = Mock::new(|request| Some(deny(request, ResponseCode::ServFail)));
    let agent = Launch::new()
        .objects(&cluster_ip("cart", "10.96.0.5"))
        .config("ttl: 7")
        .upstream(upstream.address)
        .start();
    agent.expect(&[("cart.shop.svc A", "A 10.96.0.5"); 3]);
    agent.expect(&[("www.example. A", "SERVFAIL")]);
    let first = status(&agent);
    assert_eq!(first["failure_share"], 0.25);
    assert_eq!(
        (&first["ready"], &first["upstreams_up"]),
        (&true.into(), &1.into())
    );
    let digest = first["settings_digest"].as_str().unwrap();
    assert_eq!(
        agent.metric(&format!("nodens_settings_info digest=\"{digest}\"")),
        1
    );
    let (code, shown) = agent.command("check-config");
    assert_eq!(code, 0);
    assert_has(
        &shown,
        &[
            digest,
            "set ttl to 7",
            &format!("forward . to {}", upstream.address),
        ],
    );

    agent.rewrite("nodens.yaml", "tll: 8");
    eventually("it tells of the typo", || {
        status(&agent)["problems"].to_string().contains("tll")
    });
    let (code, shown) = agent.command("check-config");
    assert_eq!(code, 1);
    assert_has(&shown, &[digest, "set ttl to 7", "would not start", "tll"]);
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn nodes_with_no_agent_are_named_and_a_tenants_pod_is_no_agent() {
    let plane = ControlPlane::shared();
    let mut objects = Vec::new();
    for (node, os) in [
        ("bare", "linux"),
        ("pending", "linux"),
        ("other", "windows"),
        ("fargate", "linux, eks.amazonaws.com/compute-type: fargate"),
    ] {
        objects.push(format!(
            "---\n{{apiVersion: v1, kind: Node, metadata: {{name: {node}, labels: {{kubernetes.io/os: {os}}}}}}}\n"
        ));
    }
    for (namespace, node) in [("kube-system", "pending"), ("shop", "bare")] {
        objects.push(format!(
            "---\n{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: default, namespace: {namespace}}}}}\n\
             ---\n{{apiVersion: v1, kind: Pod, metadata: {{name: nodens-x, namespace: {namespace}, labels: {{app.kubernetes.io/name: nodens}}}}, \
             spec: {{nodeName: {node}, containers: [{{name: nodens, image: none}}]}}}}\n"
        ));
    }
    let objects = objects.concat();
    plane.apply(&objects);
    let said = |arguments: &str| {
        let mut command = nodens();
        command.env("KUBECONFIG", plane.kubeconfig());
        let done = output(command.args(arguments.split(' ')), "");
        (
            done.status.code().unwrap(),
            text(&done.stdout) + &text(&done.stderr),
        )
    };
    for (arguments, status, part) in [
        (
            "status",
            1,
            "pending: its pod nodens-x is not running: Pending\nNo agent on: bare\n",
        ),
        (
            "flush --node bare",
            1,
            "no agent is running on the node bare",
        ),
        (
            "tail --pod shop/nodens-x",
            2,
            "no agent is running on the node bare",
        ),
        (
            "explain web --pod shop/absent",
            2,
            "cannot read the pod shop/absent",
        ),
        ("top --all-nodes", 1, "no agent is running in this cluster"),
        ("tail --pod shop/../x", 2, "is not the name of"),
        ("tail --context test", 2, "which node?"),
    ] {
        let (code, printed) = said(arguments);
        assert_eq!(code, status, "{arguments}");
        assert_has(&printed, &[part]);
    }
    let mut unread = nodens();
    unread.arg("status").env("KUBECONFIG", plane.kubeconfig());
    assert_eq!(status_with_closed_output(&mut unread), Some(1));
    plane.kubectl("delete --force -f -", &objects);
}
