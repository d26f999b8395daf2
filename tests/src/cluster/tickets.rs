//! The four questions of docs/troubleshooting.md, each asked by a user with just the rights that it states.

use std::thread;

use serde_json::Value;

use super::lab::Cluster;
use super::nftables::{REPLACE, install};
use super::operator::{commands, typed};
use crate::promises::hold_json_keys;
use crate::support::{assert_has, eventually};

const PAGE: &str = "docs/troubleshooting.md";
const PODS: [(&str, &str); 6] = [
    ("web", ""),
    ("exporter", "hostNetwork: true,"),
    (
        "edge",
        "hostNetwork: true, dnsPolicy: ClusterFirstWithHostNet,",
    ),
    (
        "legacy",
        "dnsPolicy: Default, hostAliases: [{ip: 192.0.2.7, hostnames: [mainframe]}],",
    ),
    (
        "tuned",
        "dnsConfig: {options: [{name: ndots, value: '1'}]},",
    ),
    (
        "own",
        "dnsPolicy: None, dnsConfig: {nameservers: [169.254.20.10], searches: [svc.cluster.local]},",
    ),
];
const NAMES: [&str; 7] = [
    "db",
    "db.shop",
    "db.shop.svc.cluster.local",
    "mainframe",
    "localhost",
    "tuned",
    "gone.shop.svc.cluster.local",
];

/// The user is in the group of the same name.
fn typed_by(cluster: &Cluster, user: &str, commands: &str) -> String {
    let login = format!(
        "{{ cat $KUBECONFIG; echo '    as: {user}'; echo '    as-groups: [{user}]'; }} >{user}; export KUBECONFIG=$PWD/{user}"
    );
    let said = typed(cluster, &format!("{login}\n{commands}"));
    println!("{said}");
    said
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn each_is_answered_with_the_stated_rights() {
    Cluster::with("nftables", |cluster| {
        cluster.sh(
            "kubectl create namespace shop; kubectl -n shop create service clusterip db --tcp 5432
                    until kubectl -n shop get serviceaccount default; do sleep 0.1; done",
        );
        for (name, spec) in PODS {
            cluster.apply(&format!(
                "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, namespace: shop}}, spec: {{{spec} terminationGracePeriodSeconds: 0, \
                 containers: [{{name: a, image: 'localhost/client:test', command: [sleep, inf]}}]}}}}"
            ));
        }
        let settings = r#"--set-json 'settings.hosts={"api.example.com": "192.0.2.9"},settings.routes={"corp.example": ["127.0.0.1:9"]}'"#;
        install(
            cluster,
            &format!("{REPLACE} --set watchPods=true {settings}"),
        );
        cluster.sh("kubectl -n shop wait pods --all --for condition=Ready --timeout 90s");
        a_developer_learns_what_real_lookups_give(cluster);
        short_jobs_are_named_and_advised(cluster);
        those_on_call_see_failures_from_before_a_crash(cluster);
        cluster.sh("kubectl delete namespace shop --wait=false; kubectl -n shop delete pods,services --all");
    });
}

fn a_developer_learns_what_real_lookups_give(cluster: &Cluster) {
    cluster.sh("kubectl -n shop create rolebinding dev --clusterrole view --user dev");
    let example = commands(PAGE, "My pod cannot resolve a name");
    let said = typed_by(cluster, "dev", &format!("! {example}"));
    assert_has(
        &said,
        &["does not resolve", "ClusterFirstWithHostNet", "not seen:"],
    );
    let said = typed_by(
        cluster,
        "dev",
        "! nodens explain kube-dns.kube-system --pod shop/web",
    );
    assert!(
        !said.contains("does not resolve") && !said.contains("10.96.0.10"),
        "{said}"
    );

    let mut differences = 0;
    for (pod, _) in PODS {
        let names = NAMES.join(" ");
        let lookups = format!(
            "for n in {names}; do for c in glibc musl; do resolve-$c $n >/dev/null; echo -n $?; done; echo; done"
        );
        let real = cluster.sh(&format!("kubectl -n shop exec {pod} -- sh -c '{lookups}'"));
        let explain = format!(
            "for n in {names}; do nodens explain $n --pod shop/{pod} -o json || true; done"
        );
        // With the agent's help, and without.
        for explained in [
            typed(cluster, &explain),
            typed(cluster, &format!("export KUBECONFIG=dev; {explain}")),
        ] {
            let explanations = serde_json::Deserializer::from_str(&explained).into_iter::<Value>();
            let explanations: Vec<_> = explanations.map(Result::unwrap).collect();
            assert_eq!(
                (explanations.len(), real.lines().count()),
                (NAMES.len(), NAMES.len())
            );
            for (real, explanation) in real.lines().zip(explanations) {
                let differs = real == "01";
                let said = (
                    explanation["verdict"] == "resolves",
                    explanation["notes"].to_string().contains("musl"),
                );
                assert!(
                    said.0 == real.starts_with('0')
                        && (said.1 || !differs)
                        && (!said.1 || differs || !said.0),
                    "{pod} {real}: {explanation}"
                );
                differences += usize::from(differs);
            }
        }
    }
    // `db.shop` in the two pods with ndots:1.
    assert_eq!(differences, 2 * 2);
}

fn short_jobs_are_named_and_advised(cluster: &Cluster) {
    cluster.sh("kubectl -n kube-system create role ask --verb list --resource pods
                kubectl -n kube-system create role exec --verb get,create --resource pods/exec
                for role in ask exec; do kubectl -n kube-system create rolebinding $role --role $role --user platform; done");
    let tools = [
        commands(PAGE, "Who calls api.example.com?"),
        commands(PAGE, "What should I change to waste fewer queries?"),
        "nodens tail --all-nodes -n shop --for 20s".to_owned(),
    ];
    // They are stopped as soon as the Jobs are done, however long those take.
    let start = |(n, tool): (usize, &String)| {
        format!(
            "{} &>seen-{n} & pids+=($!)\n",
            tool.trim().replace(" 20s", " 200s")
        )
    };
    let script = tools.iter().enumerate().map(start).collect::<String>()
        + "until [[ -e jobs-done ]]; do ((SECONDS < 120)); sleep 0.1; done; kill ${pids[@]}; wait; tail -n 100 seen-?";
    let home = cluster.dir().join("operator");
    let said = thread::scope(|scope| {
        let watcher = scope.spawn(|| typed_by(cluster, "platform", &script));
        let seen = |n| std::fs::read_to_string(home.join(format!("seen-{n}"))).unwrap_or_default();
        eventually("the tools have started", || {
            (0..3).all(|n| seen(n).contains("watching"))
        });
        let printed = cluster.run_jobs(
            "shop",
            3,
            "resolve-musl api.example.com; resolve-glibc db.shop >/dev/null",
        );
        assert_eq!(printed, "192.0.2.9\n".repeat(3));
        std::fs::write(home.join("jobs-done"), "").unwrap();
        watcher.join().unwrap()
    });
    let [_, who, waste, tail] = said.split("==> ").collect::<Vec<_>>()[..] else {
        panic!("{said}");
    };
    assert_has(who, &["6 queries", "shop/cronjob/report"]);
    assert!(!who.contains("NDOTS"));
    assert_has(
        waste,
        &["36 queries", "       2      50%  shop/cronjob/report\n"],
    );
    assert_eq!(tail.matches(" shop/report-").count(), 36);
}

fn those_on_call_see_failures_from_before_a_crash(cluster: &Cluster) {
    typed(cluster, &commands(PAGE, "Rights for those on call"));
    cluster.sh("! kubectl -n shop exec web -- resolve-musl git.corp.example.");
    let example = commands(PAGE, "DNS failed on that node an hour ago");
    let failure = "shop/pod/web git.corp.example. (upstream";
    eventually("it is on record", || {
        typed(cluster, &example).contains(failure)
    });
    cluster.without_the_agent(|| ());
    cluster.await_the_agent();
    cluster.sh("kubectl -n kube-system wait pods -l app.kubernetes.io/name=nodens --for 'jsonpath={.status.containerStatuses[0].restartCount}=1'");
    let said = typed_by(
        cluster,
        "on-call",
        &format!(
            "! kubectl -n kube-system auth can-i create pods --subresource exec\n{example}nodens status || true"
        ),
    );
    assert_has(
        &said,
        &[
            "no\n",
            failure,
            "127.0.0.1:9",
            "the container ended",
            "nodens is starting",
            "its container last ended",
            "0.4.0    yes",
        ],
    );
    let json = typed(cluster, "nodens history -o json");
    hold_json_keys("json-of-history.txt", &[("history", &json)]);
}
