//! What an operator types, taken from the docs as they print it.

use std::fs;

use serde_json::Value;

use super::lab::Cluster;
use super::nftables::{helm, install, with_no_release, with_the_release};
use super::{EVERYWHERE, LINK_LOCAL};
use crate::promises::hold_json_keys;
use crate::support::{Client, assert_has, eventually, nodens, repo};

/// The first block of shell under a heading.
pub(super) fn commands(page: &str, heading: &str) -> String {
    let page = fs::read_to_string(repo(page)).unwrap();
    let (_, section) = page.split_once(&format!("# {heading}\n")).unwrap();
    let (_, block) = section.split_once("```sh\n").unwrap();
    block.split_once("```").unwrap().0.to_owned()
}

/// In a folder of its own, with the binary installed under both of its names.
pub(super) fn typed(cluster: &Cluster, commands: &str) -> String {
    let home = cluster.dir().join("operator").display().to_string();
    let binary = nodens().get_program().display().to_string();
    cluster.sh(&format!(
        "mkdir -p {home}; ln -sfn $PWD/manifests {home}/manifests; cd {home}
         ln -sf {binary} nodens; ln -sf {binary} kubectl-nodens; export PATH={home}:$PATH IMAGE=nodens
         exec 2>&1
         {commands}"
    ))
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn the_readmes_three_commands_install_it_and_the_guide_verifies_that() {
    with_no_release(|cluster| {
        let said = typed(cluster, &commands("README.md", "Install"));
        assert_has(
            &said,
            &[
                "cluster domain: cluster.local",
                "No harm found.",
                "FAILS-OPEN",
            ],
        );
        let row = said.lines().find(|line| line.starts_with("node ")).unwrap();
        assert_eq!(row.matches(" yes ").count(), 2, "{row}");
        let said = typed(
            cluster,
            &commands("docs/install.md", "Verifying an install"),
        );
        assert_has(
            &said,
            &[
                "Phase:          Succeeded",
                "[fd00:169:254:20::10]:53: without the agent, the cluster's DNS resolves",
            ],
        );
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn an_edit_of_the_corefile_reaches_pods_with_no_helm_command() {
    with_the_release(|cluster| {
        let edit = |script: &str| {
            let editor = format!("KUBE_EDITOR=\"sed -i '{script}'\"");
            typed(
                cluster,
                &format!("{editor} kubectl -n kube-system edit configmap coredns"),
            );
        };
        let await_answer = |question: &str, want: &str| {
            eventually(&format!("{question} gives {want}"), || {
                cluster.sh("kubectl -n kube-system annotate pods --all --overwrite touched=$RANDOM; kubectl -n kube-system exec daemonset/nodens -- nodens flush corp.test");
                cluster
                    .pod
                    .run(|| Client::routed(LINK_LOCAL[0]).ask(question))
                    == want
            });
        };
        let stub = r"    corp.test:1053 { # new\n forward . 127.0.0.1:5353 # new\n } # new\n .:5353 { # new\n hosts { # new\n 192.0.2.7 db.corp.test # new\n } # new\n } # new";
        edit(&format!(
            r"/^  Corefile:/a\{}",
            stub.replace(r"\n", r"\n   ")
        ));
        await_answer("db.corp.test. A", "A 192.0.2.7");
        let said = typed(
            cluster,
            "nodens explain db.corp.test. --pod default/client; nodens status",
        );
        assert_has(
            &said,
            &["line 2 of the Corefile has `forward . 127.0.0.1:5353`"],
        );
        assert!(
            !said.contains("Behind") && !said.contains("Could not"),
            "{said}"
        );

        // The kubelet looks at a pod once a minute, and may happen to do so just after an edit.
        eventually("status shows the lag", || {
            edit(r"/^  Corefile:/a\    # new");
            typed(cluster, "nodens status").contains("Behind the last edit of the Corefile: node")
        });

        // With a view, the node's queries go to CoreDNS, which has no name of nodens's own.
        cluster.sh(r"kubectl -n kube-system create configmap coredns-custom --from-literal a.server=$'a.test:1053 {\n view inner\n}'");
        edit(r"/# new/d; /^  Corefile:/a\    import custom/*.server # new");
        let touch = "kubectl -n kube-system annotate pods -l app.kubernetes.io/name=nodens --overwrite touched=$RANDOM";
        eventually("CoreDNS answers in the agent's place", || {
            cluster.sh(touch);
            !cluster.agent_answers_everywhere()
        });
        assert!(
            LINK_LOCAL
                .into_iter()
                .all(|address| cluster.resolves(address))
        );
        assert_has(
            &typed(cluster, "! nodens status"),
            &["custom/a.server has `view inner`"],
        );
        edit("/# new/d");
        cluster.sh("kubectl -n kube-system delete configmap coredns-custom");
        eventually("the agent is back", || {
            cluster.sh(touch);
            cluster.agent_answers_everywhere()
        });
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn the_tools_reach_a_pods_agent_through_the_api() {
    with_the_release(|cluster| {
        let seen = typed(
            cluster,
            "kubectl nodens tail --pod default/client --count 2 --for 30s -o json >seen 2>attached &
             until [[ -s attached ]]; do sleep 0.05; done
             dig +short @169.254.20.10 of-the-node.cluster.local
             kubectl exec client -- sh -c 'for to in 169.254.20.10 fd00:169:254:20::10; do nslookup -type=A of-the-pod.cluster.local. $to || true; done' >/dev/null
             wait $!; rm attached; cat seen",
        );
        let lines = seen.lines().filter(|line| line.starts_with('{'));
        let lines: Vec<Value> = lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        assert_eq!(lines.len(), 2);
        for line in lines {
            let shown = ["node", "pod", "name"].map(|key| line[key].as_str().unwrap());
            assert_eq!(
                shown,
                ["node", "default/client", "of-the-pod.cluster.local."]
            );
        }
        eventually("no relay is left in the pod", || {
            cluster.sh("pgrep -cxf 'nodens relay' || true") == "0\n"
        });
        for (command, part) in [
            (
                "nodens explain kubernetes --pod default/client",
                "On node:\nkubernetes.default.svc.cluster.local. A resolves",
            ),
            (
                "nodens explain ghost --all-nodes || echo status $?",
                "denies it too",
            ),
            ("nodens flush --node node", "from node's cache"),
            ("nodens top -A --for 1s", "QUERIES"),
            ("kubectl nodens --help", "Usage: kubectl nodens"),
            (
                "kubectl -n kube-system exec ds/nodens -- nodens check-config",
                "set take-service to kube-system/kube-dns",
            ),
            ("nodens compare --with 169.254.20.10 || true", "is nodens "),
        ] {
            assert_has(&typed(cluster, command), &[part]);
        }
        let json = |command: &str| typed(cluster, &format!("nodens {command} -o json"));
        hold_json_keys(
            "json-through-the-api.txt",
            &[
                ("status", &json("status")),
                ("preflight", &json("preflight")),
                ("flush", &json("flush -A")),
            ],
        );
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn a_pods_server_is_not_root_and_its_crash_shows_only_in_the_status() {
    with_the_release(|cluster| {
        let server = cluster.sh("pgrep -x nodens-server");
        let status = cluster.sh(&format!("cat /proc/{}/status", server.trim()));
        assert_has(
            &status,
            &["Uid:\t65532\t65532", "CapPrm:\t0000000000000000"],
        );
        let supervisor = cluster.agent_pid();
        cluster.sh(&format!("kill -KILL {server}"));
        eventually("the status is clean but for the restart", || {
            typed(cluster, "nodens status && echo clean || true").ends_with("clean\n")
        });
        assert_has(
            &typed(cluster, "nodens status"),
            &["restarts of the server: 1"],
        );
        assert!(
            EVERYWHERE
                .iter()
                .all(|address| cluster.agent_answers(address))
        );
        assert_eq!(cluster.agent_pid(), supervisor);
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn settings_that_go_out_as_a_rollout_stop_at_an_agent_that_fails() {
    with_the_release(|cluster| {
        let printer = || {
            cluster
                .pod
                .run(|| Client::routed(LINK_LOCAL[0]).ask("printer. A"))
        };
        install(
            cluster,
            "--reuse-values --set rollout.settings=true,settings.hosts.printer=192.0.2.8",
        );
        assert_eq!(printer(), "A 192.0.2.8");
        let lost = cluster.losses("a rollout of bad settings", EVERYWHERE, || {
            helm(
                cluster,
                "--reuse-values --set settings.hosts.printer=nowhere",
            );
            eventually("the new agent has failed", || {
                let status = typed(cluster, "nodens status || true");
                status.contains("not running: Error") || status.contains("CrashLoopBackOff")
            });
        });
        assert_eq!((lost, printer().as_str()), ([0; 4], "A 192.0.2.8"));
    });
}

#[test]
#[ignore = "needs root and Kubernetes; scripts/test runs it"]
fn the_runbook_replaces_a_node_cache_and_brings_it_back() {
    with_no_release(|cluster| {
        let step = |heading| {
            typed(
                cluster,
                &commands("docs/replacing-nodelocaldns.md", heading),
            )
        };
        cluster.sh(&format!(
            "tests/lab/cluster.sh import {} localhost/node-cache:test $(command -v busybox coredns)
             kubectl apply -f tests/lab/node-cache.yaml
             kubectl -n kube-system rollout status daemonset/node-local-dns --timeout 90s",
            cluster.dir().display()
        ));
        eventually("the node cache answers", || cluster.resolves(LINK_LOCAL[0]));
        assert_has(
            &step("1. Compare"),
            &[
                "kube-system/node-local-dns on 169.254.20.10",
                "Nothing unexpected",
            ],
        );
        let lost = cluster.losses("the overlap", [LINK_LOCAL[0]], || {
            step("2. Overlap");
            step("3. Verify");
        });
        assert_eq!(lost, [0]);
        let lost = cluster.losses("the removal and the way back", [LINK_LOCAL[0]], || {
            step("4. Remove");
            assert!(cluster.agent_answers(LINK_LOCAL[0]));
            let printer = cluster.pod.run(|| Client::routed(LINK_LOCAL[0]).ask("printer.example. A"));
            assert_eq!(printer, "A 192.0.2.9");
            let scraped = "kubectl -n kube-system get endpointslices -l kubernetes.io/service-name=node-local-dns -o jsonpath='{..targetRef.name}'";
            eventually("its Service leads to the agent", || cluster.sh(scraped).starts_with("nodens-"));
            step("The way back");
        });
        // The node cache closes its socket with queries in it, which nodens cannot prevent. It is
        // usually under 10. An address left without a server for 50 ms would exceed this.
        assert!(lost[0] <= 50, "{lost:?}");
        assert!(cluster.resolves(LINK_LOCAL[0]) && !cluster.agent_answers(LINK_LOCAL[0]));
        cluster.sh("kubectl delete -f tests/lab/node-cache.yaml --cascade=foreground");
        assert_eq!(cluster.traces(), cluster.first_traces);
    });
}
