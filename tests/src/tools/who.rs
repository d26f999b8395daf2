//! Putting a pod's name to an address.

use crate::support::{ControlPlane, Launch, Mock, assert_has, eventually, loopback};

/// coredns/coredns#2842
#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn with_the_api_a_finished_pod_does_not_mislead_and_the_shortcut_is_not_shared() {
    let plane = ControlPlane::shared();
    let upstream = Mock::constant(1);
    let source = loopback(0).ip();
    plane.kubectl("create namespace jobs", "");
    for (namespace, phase) in [("shop", "Running"), ("jobs", "Succeeded")] {
        plane.kubectl(&format!("-n {namespace} create serviceaccount default"), "");
        plane.kubectl(
            &format!(
                "-n {namespace} run app --image none --overrides {{\"spec\":{{\"nodeName\":\"here\"}}}}"
            ),
            "",
        );
        let status = format!(
            r#"{{"status":{{"phase":"{phase}","podIP":"{source}","podIPs":[{{"ip":"{source}"}}]}}}}"#
        );
        plane.kubectl(
            &format!("-n {namespace} patch pod app --subresource status --type merge -p {status}"),
            "",
        );
    }
    let flags = "--watch-pods here --search-shortcut --query-log --namespace-metrics";
    let agent = Launch::new()
        .flag("--kubeconfig", plane.kubeconfig())
        .upstream(upstream.address)
        .flags(flags)
        .start();
    let question = "api.vendor.example.shop.svc A";
    agent
        .from(source)
        .await_answer(question, "A 192.0.2.1, CNAME api.vendor.example.");
    assert_eq!(agent.from(loopback(0).ip()).ask(question), "NXDOMAIN");
    agent.await_log("source=\"shortcut\"");
    assert_has(&agent.log(), &["pod=\"shop/app\""]);
    eventually("it is counted", || {
        agent
            .http("/metrics")
            .1
            .contains("client_namespace=\"shop\",rcode=\"NOERROR\"} 1")
    });

    plane.kubectl(
        "create clusterrole dns --verb list,watch --resource services,namespaces,endpointslices",
        "",
    );
    plane.kubectl(
        "create clusterrolebinding dns --clusterrole dns --user agent",
        "",
    );
    let refused = Launch::new()
        .flag("--kubeconfig", plane.kubeconfig_as("agent"))
        .flags(flags)
        .start();
    refused.await_log("cannot list pods");
    assert_eq!(
        (
            refused.http("/readyz").0,
            refused.from(source).ask(question).as_str()
        ),
        (200, "NXDOMAIN")
    );
}
