//! From the chart and image of the last release to these, and back.

use super::lab::Cluster;
use super::{CLUSTER_IP, EVERYWHERE, NO_WAITS};
use crate::support::assert_has;

const OURS: &str = "manifests/chart --set image.tag=";
const RELEASED: &str = "$NODENS_RELEASED/manifests/chart --set image.tag=released";

fn upgrade(cluster: &Cluster, chart: &str, values: &str) {
    cluster.sh(&format!(
        "helm upgrade --install nodens {chart} -n kube-system {NO_WAITS} {values}"
    ));
    cluster.await_rollout();
}

fn image(cluster: &Cluster) -> String {
    cluster.sh("kubectl -n kube-system get pods -l app.kubernetes.io/name=nodens -o jsonpath='{..spec.containers[0].image}'")
}

fn install_and_upgrade(cluster: &Cluster) {
    cluster.sh("ctr --namespace k8s.io images import $NODENS_RELEASED/image.tar");
    upgrade(cluster, RELEASED, "-f manifests/values/cluster-ip.yaml");
    let lost = cluster.losses("the upgrade", EVERYWHERE, || {
        upgrade(cluster, OURS, "--reuse-values");
    });
    assert_eq!(lost, [0; 4]);
    assert_has(&image(cluster), &[env!("CARGO_PKG_VERSION")]);
    assert!(cluster.agent_answers_everywhere());
}

fn roll_back(cluster: &Cluster) {
    let lost = cluster.losses("the rollback", EVERYWHERE, || {
        cluster.sh("helm rollback nodens -n kube-system");
        cluster.await_rollout();
    });
    assert_eq!(lost, [0; 4]);
    assert_eq!(image(cluster), "nodens:released");
    assert!(cluster.agent_answers_everywhere());
}

fn uninstall(cluster: &Cluster, chart: &str) {
    let lost = cluster.losses("the uninstall", CLUSTER_IP, || {
        upgrade(
            cluster,
            chart,
            "--reuse-values -f manifests/values/teardown.yaml",
        );
        cluster.sh("helm uninstall nodens -n kube-system --wait");
    });
    assert_eq!(lost, [0; 2]);
    assert_eq!(cluster.traces(), cluster.first_traces);
    let left =
        "kubectl -n kube-system get daemonsets,services -l app.kubernetes.io/name=nodens -o name";
    assert_eq!(cluster.sh(left), "");
}

#[test]
#[ignore = "needs root and the last release; scripts/test-upgrade runs it"]
fn an_upgrade_loses_nothing_and_this_teardown_cleans_up() {
    Cluster::with("nftables", |cluster| {
        install_and_upgrade(cluster);
        uninstall(cluster, OURS);
    });
}

#[test]
#[ignore = "needs root and the last release; scripts/test-upgrade runs it"]
fn a_rollback_loses_nothing_still_fails_open_and_the_released_teardown_cleans_up() {
    Cluster::with("nftables", |cluster| {
        install_and_upgrade(cluster);
        roll_back(cluster);
        cluster.fails_open();
        uninstall(cluster, RELEASED);
    });
}
