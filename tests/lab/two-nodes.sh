#!/usr/bin/env bash
# two-nodes.sh [KERNEL.deb]: checks failing open from one node to CoreDNS on another. Needs root.
#
#   pod 10.244.1.2 -- node1: the agent --+-- node2 -- pod 10.244.2.2: CoreDNS
#                                  the API server
#
# The API server, CoreDNS and each node's kube-proxy are real, and the second Service is the chart's.
# Nodes and pods are network namespaces with no route out. There is no kubelet, so the script writes the
# Nodes and EndpointSlices. With KERNEL.deb, node1 is a virtual machine (see vm.sh), and is checked twice:
# with the module of the `socket` match withheld, and with it.
#
#   PROXY_MODE=iptables|nftables|ipvs   node1's kube-proxy (default iptables)
#   NODENS=PATH                         the agent (default: the debug build)
set -euo pipefail
self=$(realpath "$0")
project=${self%/tests/lab/*}
# shellcheck source=scripts/tools.sh
source "$project/scripts/tools.sh"

# The TTL tells who answered.
readonly AGENT=5 COREDNS=77
readonly LINK_LOCAL=(169.254.20.10 fd00:169:254:20::10) CLUSTER_IPS=(10.96.0.10 fd00:10:96::a)
NODENS=$(realpath "${NODENS:-${CARGO_TARGET_DIR:-$project/target}/debug/nodens}")
export NODENS PROXY_MODE=${PROXY_MODE:-iptables}

die() {
  tail -n 12 /run/*.log >&2 || true
  echo "${0##*/}: $*" >&2
  exit 1
}

await() {
  local deadline=$((SECONDS + ${LAB_PATIENCE:-60}))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "timed out: $*"
    sleep 1
  done
}

# join NUMBER MODE: makes a node of the current network namespace, with one pod and a kube-proxy.
join() {
  local n=$1 other=$((3 - $1))
  sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.{default,eth0}.accept_dad=0
  ip netns add "pod$n"
  ip netns exec "pod$n" sysctl -qw net.ipv6.conf.default.accept_dad=0
  ip -batch - <<IP
link set lo up
link set eth0 up
address add 10.0.0.$n/24 dev eth0
address add fd00:10::$n/64 dev eth0
route add default via 10.0.0.100
route add default via fd00:10::100
route add 10.244.$other.0/24 via 10.0.0.$other
route add fd00:10:244:$other::/64 via fd00:10::$other
link add veth up type veth peer eth0 netns pod$n
address add 10.244.$n.1/24 dev veth
address add fd00:10:244:$n::1/64 dev veth
IP
  ip -netns "pod$n" -batch - <<IP
link set lo up
link set eth0 up
address add 10.244.$n.2/24 dev eth0
address add fd00:10:244:$n::2/64 dev eth0
route add default via 10.244.$n.1
route add default via fd00:10:244:$n::1
IP
  kube-proxy --kubeconfig "$KUBECONFIG" --hostname-override "node$n" --proxy-mode "$2" \
    --cluster-cidr 10.244.0.0/16,fd00:10:244::/48 --conntrack-max-per-core 0 --oom-score-adj 0 \
    >"/run/kube-proxy$n.log" 2>&1 &
}

# An ipvlan pod, whose packets for the node come in through the network card itself.
add_ipvlan_pod() {
  ip netns add ipvlan
  ip -batch - <<IP
link add ipvlan0 link eth0 netns ipvlan type ipvlan mode l2
link add to-ipvlan up link eth0 type ipvlan mode l2
route add 10.0.0.50 dev to-ipvlan
neighbour add 10.0.0.50 lladdr $(</sys/class/net/eth0/address) dev to-ipvlan
IP
  ip -netns ipvlan -batch - <<IP
link set ipvlan0 up
address add 10.0.0.50/24 dev ipvlan0
neighbour add 10.0.0.1 lladdr $(</sys/class/net/eth0/address) dev ipvlan0
route add default via 10.0.0.1
IP
}

# hears pod1|ipvlan|host TTL ADDRESS...: one query to each over UDP and one over TCP, with no retries.
hears() {
  local address transport heard dig=(dig +noall +answer +tries=1 +time=5) want=$2
  [[ $1 == host ]] || dig=(ip netns exec "$1" "${dig[@]}")
  shift 2
  for address; do
    for transport in +notcp +tcp; do dig+=(kubernetes.default.svc.cluster.local "@$address" "$transport"); done
  done
  heard=$("${dig[@]}" 2>&1) || true
  (($(grep -cP "\s$want\s+IN\s+A\s+10\.96\.0\.1\b" <<<"$heard") == 2 * $#)) || { echo "$heard" >&2; return 1; }
}

# expect WHEN TTL: asks at all four addresses, from the pod and from the host.
expect() {
  local client at_cluster_ip=$2
  for client in pod1 host; do
    # The node's own TCP to a cluster IP is left to kube-proxy.
    [[ $client == pod1 ]] || at_cluster_ip="($2|$COREDNS)"
    [[ $PROXY_MODE != ipvs ]] || at_cluster_ip=$COREDNS
    hears "$client" "$2" "${LINK_LOCAL[@]}" || die "$1: the $client, at the link-local addresses"
    hears "$client" "$at_cluster_ip" "${CLUSTER_IPS[@]}" || die "$1: the $client, at the cluster IPs"
  done
  if [[ -e /run/netns/ipvlan ]]; then hears ipvlan "$2" "${LINK_LOCAL[0]}" || die "$1: the ipvlan pod"; fi
  echo "ok: $1"
}

serves_and_fails_open() {
  "$NODENS" probe ready &&
    (($(curl -fsS --noproxy '*' 127.0.0.1:9253/metrics | grep -c '^nodens_node_fail_open{.*} 1$') == 2))
}

check_the_agent() {
  local signal agent take=(--take-service kube-system/kube-dns)
  # IPVS holds the cluster IPs itself.
  [[ $PROXY_MODE != ipvs ]] || take=()
  for signal in KILL TERM; do
    "$NODENS" serve --node-setup --kubeconfig "$KUBECONFIG" --upstream cluster-dns --ttl "$AGENT" \
      --cluster-dns-service kube-system/nodens-cluster-dns "${take[@]}" >/run/nodens.log 2>&1 &
    agent=$!
    LAB_PATIENCE=90 await serves_and_fails_open
    [[ $(nft list chain inet nodens drop_outsiders) == *'"eth0"'* ]] || die "eth0 is not taken for an uplink"
    expect "the agent answers" "$AGENT"
    kill "-$signal" "$agent"
    wait "$agent" 2>/dev/null || true
    expect "CoreDNS answers after SIG$signal" "$COREDNS"
  done
  "$NODENS" teardown >/run/teardown.log 2>&1 || die "teardown failed"
}

has_socket_match() {
  nft --check 'table inet t { chain c { type filter hook prerouting priority 0; socket wildcard 0; }; }' 2>/dev/null
}

node1() {
  join 1 "$PROXY_MODE"
  await hears pod1 "$COREDNS" "${CLUSTER_IPS[@]}"
  echo "Linux $(uname -r), kube-proxy $(grep -oiP 'Using \K\w+(?= Proxier)' /run/kube-proxy1.log)"
  if [[ ${1:-} == virtual ]]; then
    add_ipvlan_pod
    echo 'install nft_socket /bin/false' >/etc/modprobe.d/withheld.conf
    if has_socket_match; then die "the socket match cannot be withheld"; fi
    echo "Without the socket match"
    check_the_agent
    rm /etc/modprobe.d/withheld.conf
    has_socket_match || die "this kernel has no socket match"
    echo "With the socket match"
  fi
  check_the_agent
}

node2() {
  join 2 iptables
  cat >/run/Corefile <<COREFILE
.:53 {
    kubernetes cluster.local {
        kubeconfig $KUBECONFIG test
        ttl $COREDNS
    }
}
COREFILE
  ip netns exec pod2 coredns -conf /run/Corefile >/run/coredns.log 2>&1 &
}

create_objects() {
  local n
  for n in 1 2; do
    kubectl create -f - <<YAML
apiVersion: v1
kind: Node
metadata: {name: node$n}
status: {addresses: [{type: InternalIP, address: 10.0.0.$n}, {type: InternalIP, address: "fd00:10::$n"}]}
YAML
  done
  kubectl create -f "$project/tests/lab/coredns.yaml"
  helm template "$project/manifests/chart" --show-only templates/cluster-dns.yaml | kubectl create -f -
  kubectl -n kube-system get services -o json | jq '.items[] as $service |
    (["IPv4", "10.244.2.2"], ["IPv6", "fd00:10:244:2::2"]) as [$family, $address] | {
      apiVersion: "discovery.k8s.io/v1", kind: "EndpointSlice", addressType: $family,
      metadata: {generateName: "dns-", labels: {"kubernetes.io/service-name": $service.metadata.name}},
      ports: [$service.spec.ports[] | {name, protocol, port: 53}],
      endpoints: [{addresses: [$address], nodeName: "node2", conditions: {ready: true}}]}' |
    kubectl -n kube-system create -f -
}

# plug NAME: a new network namespace on the bridge.
plug() {
  ip netns add "$1"
  ip link add "$1" up master lan type veth peer eth0 netns "$1"
}

# Process 1. When it ends, the kernel ends the rest, and their links and rules go with them.
init() {
  mount --no-mtab -t tmpfs tmpfs /run
  ip -batch - <<IP
link set lo up
link add lan up type bridge
address add 10.0.0.100/24 dev lan
address add fd00:10::100/64 dev lan nodad
route add 10.244.2.0/24 via 10.0.0.2
IP
  export KUBECACHEDIR=/run/kubectl
  API_ADDRESS=10.0.0.100 "${self%/*}/control-plane.sh" up "${KUBECONFIG%/*}" >/dev/null
  create_objects >/dev/null
  plug node2
  nsenter --net=/run/netns/node2 "$self" node2
  if (($#)); then
    ip tuntap add node1 mode tap
    ip link set node1 up master lan
    VM_TAP=node1 VM_SHARE=${KUBECONFIG%/*} "${self%/*}/vm.sh" "$1" env KUBECONFIG="$KUBECONFIG" "$self" node1 virtual
  else
    plug node1
    nsenter --net=/run/netns/node1 "$self" node1
  fi
}

case ${1:-} in
  # Internal: these run inside the lab's namespaces.
  init) (($$ == 1)) || die "init is internal"; "$@" ;;
  node1 | node2) [[ -z $(ip -4 -oneline address show scope global) ]] || die "$1 is internal"; "$@" ;;
  '' | *.deb)
    debian_packages curl openssl iproute2 procps bind9-dnsutils nftables iptables ipset conntrack jq
    (($# == 0)) || debian_packages qemu-system-x86 busybox-static cpio kmod
    conda_packages
    dir=$(mktemp -d)
    trap 'rm -rf "$dir"' EXIT
    KUBECONFIG=$dir/kubeconfig unshare --net --mount --pid --mount-proc --kill-child "$self" init "$@"
    ;;
  *) echo "usage: ${0##*/} [KERNEL.deb]" >&2; exit 2 ;;
esac
