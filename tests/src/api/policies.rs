//! DNS policies. No kubelet runs, so each test says when the API learns a pod's address.

use std::net::IpAddr;
use std::thread;
use std::time::{Duration, Instant};

use hickory_proto::op::ResponseCode;

use crate::support::{
    Agent, ControlPlane, Launch, Mock, address_record, alias, answer, assert_has, cluster_ip, deny,
    eventually, headless, loopback, slice,
};

const SETTINGS: &str = "
policies:
  tenants: {select: tenant, cluster: {same-label: tenant}}
  sandboxes: {select: sandbox=yes, outside: [api.vendor.example, '*.cdn.example', 192.0.2.0/24]}
";
const WEB: (&str, &str) = ("web.shop.svc A", "A 10.96.1.10");
const SECRET: &str = "secret.example. A";

/// `shop` and `till` belong to one tenant and `rival` to another. `box` is a sandbox, and `free` has no policy.
fn namespaces(plane: &ControlPlane) {
    for (name, labels) in [
        ("shop", "tenant: a"),
        ("till", "tenant: a"),
        ("rival", "tenant: b"),
        ("box", "sandbox: 'yes'"),
        ("free", ""),
    ] {
        plane.apply(&format!(
            "---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}, labels: {{{labels}}}}}}}\n\
             ---\n{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: default, namespace: {name}}}}}"
        ));
    }
    plane.apply(&(cluster_ip("web", "10.96.1.10") + &alias("tunnel", "secret.example")));
}

fn schedule(plane: &ControlPlane, namespace: &str) {
    plane.kubectl(
        &format!(
            "-n {namespace} run app --image none --overrides {{\"spec\":{{\"nodeName\":\"here\"}}}}"
        ),
        "",
    );
}

fn report(plane: &ControlPlane, namespace: &str, address: IpAddr) {
    let status = format!(
        r#"{{"status":{{"phase":"Running","podIP":"{address}","podIPs":[{{"ip":"{address}"}}]}}}}"#
    );
    plane.kubectl(
        &format!("-n {namespace} patch pod app --subresource status --type merge -p {status}"),
        "",
    );
}

fn running(plane: &ControlPlane, namespace: &str) -> IpAddr {
    let address = loopback(0).ip();
    schedule(plane, namespace);
    report(plane, namespace, address);
    address
}

fn launch(plane: &ControlPlane, upstream: &Mock, settings: &str) -> Launch {
    let launch = Launch::new().flag("--kubeconfig", plane.kubeconfig());
    launch
        .flags("--watch-pods here")
        .upstream(upstream.address)
        .config(settings)
}

/// Until the agent has seen all that has happened to pods so far. One watch brings them in order.
fn catch_up(plane: &ControlPlane, agent: &Agent) {
    let marker = running(plane, "rival");
    agent.from(marker).await_answer(WEB.0, "NXDOMAIN");
    plane.kubectl("-n rival delete pod app --force", "");
}

fn has_heard(upstream: &Mock, part: &str) -> bool {
    upstream
        .requests()
        .iter()
        .any(|it| it.name().contains(part))
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn no_cache_gives_a_pod_what_only_another_may_have_and_labels_and_settings_apply_at_once() {
    let (plane, upstream) = (ControlPlane::shared(), Mock::constant(1));
    namespaces(&plane);
    let pods = ["till", "rival", "box", "free"].map(|it| running(&plane, it));
    let agent = launch(&plane, &upstream, SETTINGS).start();
    let [till, rival, sandbox, free] = pods.map(|it| agent.from(it));
    till.await_answer(WEB.0, WEB.1);
    sandbox.expect(&[
        (SECRET, "NXDOMAIN"),
        ("tunnel.shop.svc A", "NXDOMAIN, CNAME secret.example."),
        ("cdn.example. A", "NXDOMAIN"),
        ("1.100.51.198.in-addr.arpa. A", "NXDOMAIN"),
    ]);
    assert!(!has_heard(&upstream, "example") && !has_heard(&upstream, "198"));

    let pointer = "10.1.96.10.in-addr.arpa. PTR";
    for _ in 0..3 {
        free.expect(&[WEB, (SECRET, "A 192.0.2.1"), (pointer, "PTR web.shop.svc")]);
        till.expect(&[WEB, (SECRET, "A 192.0.2.1"), (pointer, "PTR web.shop.svc")]);
        rival.expect(&[
            (WEB.0, "NXDOMAIN"),
            ("shop.svc A", "NXDOMAIN"),
            ("tunnel.shop.svc A", "NXDOMAIN"),
        ]);
        assert_eq!(
            rival.ask(pointer),
            rival.ask("11.1.96.10.in-addr.arpa. PTR")
        );
        sandbox.expect(&[
            WEB,
            (SECRET, "NXDOMAIN"),
            ("a.cdn.example. A", "A 192.0.2.1"),
            ("9.2.0.192.in-addr.arpa. A", "A 192.0.2.1"),
        ]);
        agent.expect(&[WEB, (SECRET, "A 192.0.2.1")]);
    }
    assert!(agent.metric("nodens_dns_policy_matches_total reason=\"policy_denies\"") >= 7);
    assert!(agent.metric("nodens_dns_policy_matches_total reason=\"policy_hides\"") >= 9);
    agent.await_log(r#"workload="box/pod/app" name="secret.example." reason="policy_denies" policy="sandboxes""#);

    plane.kubectl("label namespace shop tenant=b --overwrite", "");
    rival.await_answer(WEB.0, WEB.1);
    assert_eq!(till.ask(WEB.0), "NXDOMAIN");
    agent.rewrite(
        "nodens.yaml",
        "policies: {runners: {select: '!tenant', pods: role=runner, cluster: none}}",
    );
    sandbox.await_answer(SECRET, "A 192.0.2.1");
    till.expect(&[WEB]);
    free.expect(&[WEB, WEB]);
    plane.kubectl("-n free label pod app role=runner", "");
    free.await_answer(WEB.0, "NXDOMAIN");
    sandbox.expect(&[WEB]);
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn a_first_query_is_judged_by_its_own_pods_policy_even_from_an_address_that_another_had() {
    let (plane, upstream) = (ControlPlane::shared(), Mock::constant(1));
    namespaces(&plane);
    let agent = launch(&plane, &upstream, SETTINGS).start();
    let address = loopback(0).ip();
    let client = agent.from(address);
    let first_query = |namespace: &str, question| {
        thread::scope(|scope| {
            let reply = scope.spawn(|| client.ask(question));
            report(&plane, namespace, address);
            reply.join().unwrap()
        })
    };

    // Whichever of the two asks, it may have the one name. The other name must wait for the API.
    schedule(&plane, "free");
    schedule(&plane, "box");
    catch_up(&plane, &agent);
    assert_eq!(client.ask("api.vendor.example. A"), "A 192.0.2.1");
    assert_eq!(first_query("free", SECRET), "A 192.0.2.1");
    client.expect(&[(SECRET, "A 192.0.2.1"); 2]);

    // With no kubelet, a pod that is deleted keeps its address in the API.
    plane.kubectl("-n free delete pod app --wait=false", "");
    catch_up(&plane, &agent);
    let start = Instant::now();
    assert_eq!(client.ask(SECRET), "NXDOMAIN");
    assert!(
        start.elapsed() >= Duration::from_secs(2),
        "it did not wait to learn who asks"
    );
    assert_eq!(first_query("box", "other.example. A"), "NXDOMAIN");
    assert!(!has_heard(&upstream, "other"));
    agent.await_log(r#"name="other.example." reason="policy_denies""#);
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn until_it_knows_its_pods_the_agent_gives_nothing_that_a_policy_could_forbid() {
    let (plane, upstream) = (ControlPlane::shared(), Mock::constant(1));
    namespaces(&plane);
    let rival = running(&plane, "rival");
    plane.kubectl(
        "create clusterrole dns --verb list,watch --resource services,namespaces,endpointslices",
        "",
    );
    plane.kubectl(
        "create clusterrolebinding dns --clusterrole dns --user agent",
        "",
    );
    let launch = Launch::new()
        .flag("--kubeconfig", plane.kubeconfig_as("agent"))
        .flags("--watch-pods here");
    let agent = launch.upstream(upstream.address).config(SETTINGS).spawn();
    agent.await_log("cannot list pods");
    let rival = agent.from(rival);
    rival.expect(&[
        ("api.vendor.example. A", "A 192.0.2.1"),
        (WEB.0, "SERVFAIL"),
        (SECRET, "SERVFAIL"),
    ]);
    assert!(!has_heard(&upstream, "secret"));
    assert_eq!(agent.http("/readyz").0, 503);
    assert_eq!(
        agent.metric("nodens_dns_failures_total reason=\"unknown_client\""),
        2
    );

    plane.kubectl(
        "create clusterrole pods --verb list,watch --resource pods",
        "",
    );
    plane.kubectl(
        "create clusterrolebinding pods --clusterrole pods --user agent",
        "",
    );
    eventually("it is ready", || agent.http("/readyz").0 == 200);
    rival.expect(&[(WEB.0, "NXDOMAIN"), (SECRET, "A 192.0.2.1")]);
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn an_audit_denies_nothing_and_records_no_name_of_the_search_path() {
    let plane = ControlPlane::shared();
    let upstream = Mock::new(|request| {
        Some(if request.name().ends_with(".lan.") {
            deny(request, ResponseCode::NXDomain)
        } else {
            answer(request, [address_record(request, 60, [192, 0, 2, 1])])
        })
    });
    namespaces(&plane);
    let sandbox = running(&plane, "box");
    let settings = "policies: {sandboxes: {select: sandbox=yes, cluster: {namespaces: [till]}, outside: [], mode: audit}}";
    let agent = launch(&plane, &upstream, settings).start();
    eventually("it has the pods", || {
        agent.find_metric("nodens_kubernetes_lists_total resource=\"pods\"") == Some(1)
    });
    for _ in 0..5 {
        agent.from(sandbox).expect(&[
            ("secret.example.box.svc A", "NXDOMAIN"),
            ("secret.example.svc A", "NXDOMAIN"),
            ("secret.example.lan. A", "NXDOMAIN"),
            (SECRET, "A 192.0.2.1"),
            WEB,
        ]);
    }
    agent.await_log(
        r#"name="secret.example." reason="policy_would_deny" policy="sandboxes" count=5"#,
    );
    agent.await_log(r#"name="web.shop.svc.cluster.local." reason="policy_would_hide" policy="sandboxes" count=5"#);
    assert_eq!(
        agent.log().matches("reason=\"policy_").count(),
        2,
        "{}",
        agent.log()
    );
}

#[test]
fn policies_without_watch_pods_or_with_a_mistake_are_refused_with_the_cause() {
    let refusal = |settings| Launch::new().config(settings).refusal();
    assert_has(&refusal(SETTINGS), &["policies", "watch-pods"]);
    for (policy, cause) in [
        ("{select: a}", "restricts nothing"),
        ("{outside: []}", "needs select"),
        ("{select: [a], outside: []}", "not a list"),
        ("{select: a, outsde: []}", "the nearest is outside"),
        ("{select: a, outside: [], mode: dry}", "enforce or audit"),
        ("{select: a, outside: ['a.*.example']}", "a.*.example"),
    ] {
        let settings = format!("policies:\n  one: {policy}");
        assert_has(
            &Launch::new().config(&settings).refusal(),
            &["nodens.yaml, line 2", cause],
        );
    }
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn a_pod_keeps_its_own_policy_while_it_ends_and_an_unknown_client_gets_nothing_forbidden() {
    let (plane, upstream) = (ControlPlane::shared(), Mock::constant(1));
    namespaces(&plane);
    let [free, sandbox] = ["free", "box"].map(|it| running(&plane, it));
    let agent = launch(&plane, &upstream, SETTINGS).start();
    assert_eq!(agent.from(loopback(0).ip()).ask(SECRET), "SERVFAIL");

    plane.kubectl("-n box delete pod app --force", "");
    schedule(&plane, "till");
    catch_up(&plane, &agent);
    assert_eq!(agent.from(sandbox).ask(SECRET), "NXDOMAIN");
    assert!(!has_heard(&upstream, "secret"));

    let runs = r#"{"status":{"containerStatuses":[{"name":"app","state":{"running":{}}}]}}"#;
    plane.kubectl(
        &format!("-n free patch pod app --subresource status --type merge -p {runs}"),
        "",
    );
    plane.kubectl("-n free delete pod app --wait=false", "");
    schedule(&plane, "box");
    catch_up(&plane, &agent);
    agent.from(free).expect(&[WEB, (SECRET, "A 192.0.2.1")]);
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn coredns_is_not_asked_what_it_would_follow_to_a_hidden_or_denied_name() {
    let (plane, upstream, coredns) = (ControlPlane::shared(), Mock::constant(1), Mock::constant(2));
    namespaces(&plane);
    let own = [
        alias("peek", "db.rival.svc.cluster.local"),
        headless("mine"),
        slice("mine", 1, ["203.0.113.9"]),
    ];
    plane.apply(&own.concat().replace(
        "kubernetes.io/service-name",
        "service.kubernetes.io/headless: '', kubernetes.io/service-name",
    ));
    let client = running(&plane, "shop");
    let settings = "{fallthrough: true, watch: headless, policies: {one: {select: tenant, cluster: {}, outside: ['*.cluster.local']}}}";
    let agent = launch(&plane, &upstream, settings)
        .flag("--cluster-dns", coredns.address.to_string())
        .start();
    agent.from(client).expect(&[
        ("x.peek.shop.svc A", "NXDOMAIN"),
        ("x.tunnel.shop.svc A", "NXDOMAIN"),
        (
            "9.113.0.203.in-addr.arpa. PTR",
            "PTR 203-0-113-9.mine.shop.svc",
        ),
        ("absent.shop.svc A", "A 192.0.2.2"),
    ]);
    assert!(
        ["peek", "tunnel", "203"]
            .iter()
            .all(|it| !has_heard(&coredns, it))
    );
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn the_summary_names_each_pod_that_had_an_address_for_its_own_failures() {
    let plane = ControlPlane::shared();
    let upstream = Mock::new(|request| Some(deny(request, ResponseCode::ServFail)));
    namespaces(&plane);
    let address = running(&plane, "shop");
    let agent = launch(&plane, &upstream, SETTINGS).start();
    agent.from(address).ask("first.example. A");
    plane.kubectl("-n shop delete pod app --force", "");
    schedule(&plane, "till");
    report(&plane, "till", address);
    catch_up(&plane, &agent);
    agent.from(address).ask("second.example. A");
    agent.await_log("second.example");
    assert_has(
        &agent.log(),
        &[
            r#""shop/pod/app" name="first."#,
            r#""till/pod/app" name="second."#,
        ],
    );
}
