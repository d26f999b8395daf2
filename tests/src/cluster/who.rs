//! Who asked, and the search shortcut, with real pods and real C libraries.

use super::iptables::install;
use super::lab::Cluster;
use crate::support::{assert_has, eventually};

/// Runs `lookup` in the client pod while `tool` is attached to the agent, and gives what both print.
/// The pod's shell is started first, since that can take longer than the tool stays.
fn observed(cluster: &Cluster, tool: &str, lookup: &str) -> (String, String) {
    let dir = cluster.dir().display();
    let printed = cluster.sh(&format!(
        "cd {dir}; : >attached; : >printed
         await() {{ until [[ -s $1 ]]; do ((SECONDS < 90)); sleep 0.05; done; }}
         {{ await printed; kubectl -n kube-system exec ds/nodens -- nodens {tool} --for 3s >seen 2>attached; }} &
         {{ await attached; echo; }} | kubectl exec -i client -- sh -c 'echo started; read -r; {lookup}' >>printed
         wait $!; tail -n +2 printed | sort"
    ));
    (printed, cluster.sh(&format!("cat {dir}/seen")))
}

pub(super) fn names_the_pod_and_shortens_its_search(cluster: &Cluster) {
    for (shortcut, queries) in [(false, 8), (true, 2)] {
        // The label makes a change of the setting a rollout.
        let values = format!(
            "--set watchPods=true,settings.hosts.outside=192.0.2.9 \
             --set settings.search-shortcut={shortcut},podLabels.shortcut=is-{shortcut}"
        );
        install(cluster, &values);
        let watching = "curl -fsS --noproxy '*' 10.0.0.2:9253/metrics";
        eventually("it has the pods", || {
            cluster
                .sh(watching)
                .contains("lists_total{resource=\"pods\"} 1")
        });
        for library in ["glibc", "musl"] {
            let (addresses, lines) = observed(
                cluster,
                "tail --pod client",
                &format!("resolve-{library} outside"),
            );
            assert_eq!(
                (addresses.as_str(), lines.matches("default/client").count()),
                ("192.0.2.9\n", queries),
                "{library}\n{lines}"
            );
        }
    }
    assert_has(
        &observed(cluster, "top", "resolve-musl outside").1,
        &["2 queries", "default/client"],
    );
    assert_has(
        &cluster.sh("kubectl -n kube-system exec ds/nodens -- nodens explain kubernetes"),
        &["IN A 10.96.0.1"],
    );
}
