#!/usr/bin/env bash
# A real single-node, dual-stack Kubernetes cluster in its own namespaces, with
# no route out and no image registry. Needs root, and works under cgroup v1 and v2.
#
#   cluster.sh up DIR                     start an empty cluster; logs in DIR/log
#   cluster.sh exec DIR COMMAND...        run on the node, with KUBECONFIG set
#   cluster.sh image DIR NAME:TAG FILE... import an image holding each FILE in
#                                         /bin, with its libraries; the first is the entrypoint
#   cluster.sh down DIR                   stop everything
#
# Preloaded: localhost/busybox:test and localhost/coredns:test. Pods are told to
# resolve through 169.254.20.10; nothing listens there until you deploy it.
#
#   PROXY_MODE=iptables|nftables   kube-proxy backend (default iptables)
#   CNI_PATH=DIR                   CNI plugins (default /usr/lib/cni)
#   LAB_PATIENCE=SECONDS           for each step of the start (default 60)
#   EBPF_MODE=MODE                 use the stand-in for an eBPF network plugin, and give
#                                  pods IPv4 only; ebpf/hooks.sh has the modes
set -euo pipefail

readonly NODE_IP=10.0.0.2 NODE_IP6=fd00:10::2
readonly POD_CIDR=10.244.0.0/24 POD_CIDR6=fd00:10:244::/64
readonly HIERARCHIES=(cpu cpuacct cpuset memory devices freezer blkio pids name=systemd)
readonly CNI_PATH=${CNI_PATH:-/usr/lib/cni}

die() { echo "${0##*/}: $*" >&2; exit 1; }

# hook STEP: with EBPF_MODE, runs what ebpf/hooks.sh adds to that step.
hook() { [[ -z ${EBPF_MODE:-} ]] || "ebpf_$1"; }

# Prints the pid of the node's init process, if the node is up.
node_pid() {
  local pid
  [[ -s $dir/node.pid ]] && pid=$(<"$dir/node.pid") &&
    grep -qszxF "$dir" "/proc/$pid/cmdline" && echo "$pid"
}

on_node() {
  local pid
  pid=$(node_pid) || die "not up in $dir"
  nsenter --target "$pid" --all env --chdir "$PWD" \
    KUBECONFIG="$dir/kubeconfig" KUBECACHEDIR=/run/kubectl "$@"
}

# start PROGRAM ARGS...: runs it in the background, with a log.
declare -A daemons=()
start() {
  "$@" >"$dir/log/$1.log" 2>&1 &
  daemons[$1]=$!
}

# await CHECK...: polls CHECK while every daemon lives.
await() {
  local name deadline=$((SECONDS + ${LAB_PATIENCE:-60}))
  until "$@" >/dev/null 2>&1; do
    for name in "${!daemons[@]}"; do
      kill -0 "${daemons[$name]}" 2>/dev/null || die "$name exited: $(tail -n 5 "$dir/log/$name.log")"
    done
    ((SECONDS < deadline)) || die "timed out: $*"
    sleep 0.2
  done
}

# import_image NAME:TAG FILE...: a one-layer image, in `docker save` format.
import_image() {
  local name=$1 work layer
  shift
  work=$(mktemp -d "$dir/image.XXXXXX")
  install -D -t "$work/root/bin" "$@"
  { ldd "$@" 2>/dev/null || true; } | { grep -oP '/\S+(?= \(0x)' || true; } | xargs -I{} install -D {} "$work/root{}"
  if [[ -e $work/root/bin/busybox ]]; then
    busybox --list | grep -vx busybox | xargs -I{} ln -s busybox "$work/root/bin/{}"
  fi
  tar -C "$work/root" -cf "$work/layer.tar" .
  layer=$(sha256sum <"$work/layer.tar")
  cat >"$work/config.json" <<JSON
{"os": "linux", "architecture": "$(kubectl version --client -o json | jq -r '.clientVersion.platform[6:]')",
 "config": {"Env": ["PATH=/bin"], "Entrypoint": ["/bin/${1##*/}"${IMAGE_ARGS:+, $IMAGE_ARGS}]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:${layer%% *}"]}}
JSON
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$name\"], \"Layers\": [\"layer.tar\"]}]" \
    >"$work/manifest.json"
  tar -C "$work" -c manifest.json config.json layer.tar |
    ctr --namespace k8s.io images import - >/dev/null
  rm -rf "$work"
}

cgroup_v2() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

# Under v2, a cgroup that hands controllers down can hold no process itself.
mount_cgroup_v2() {
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mkdir /sys/fs/cgroup/init
  echo 0 >/sys/fs/cgroup/init/cgroup.procs
  sed -E 's/\w+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
}

mount_cgroup_v1() {
  local name
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for name in "${HIERARCHIES[@]}"; do
    mount --mkdir -t cgroup -o "$name" cgroup "/sys/fs/cgroup/${name#name=}"
  done
}

# Gives the node its own view of everything Kubernetes writes to.
isolate_mounts() {
  local name mount_cgroup=mount_cgroup_v1
  if cgroup_v2; then mount_cgroup=mount_cgroup_v2; fi
  mount --no-mtab -t tmpfs tmpfs /run
  mount -t sysfs sysfs /sys
  "$mount_cgroup"

  # Only net.* sysctls belong to this namespace, so only they stay writable. The
  # kubelet exits unless it can set a few machine-wide ones: give it copies.
  mount --bind -o ro /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,rw /proc/sys/net
  for name in vm/{overcommit_memory,panic_on_oom} kernel/panic{,_on_oops} \
    kernel/keys/root_max{keys,bytes}; do
    install -D -m 644 "/proc/sys/$name" "/run/sysctl/$name"
    mount --bind "/run/sysctl/$name" "/proc/sys/$name"
  done

  mkdir -p "$dir"/var/{lib,log}
  mount --bind "$dir/var/lib" /var/lib
  mount --bind "$dir/var/log" /var/log
  echo "nameserver 127.0.0.1" >"$dir/resolv.conf"
  mount --bind "$dir/resolv.conf" /etc/resolv.conf
  mount --make-rshared / # among the node's own namespaces only
}

# node0, a bridge with no ports, stands in for the network card.
configure_network() {
  hostname node
  sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 \
    net.ipv6.conf.default.accept_dad=0 net.bridge.bridge-nf-call-ip{,6}tables=1
  ip link set lo up
  ip link add node0 up type bridge
  ip address add "$NODE_IP/24" dev node0
  ip address add "$NODE_IP6/64" dev node0 nodad
  # A host-network client needs a route to a Service before DNAT can apply.
  ip route add 10.96.0.0/12 dev node0
  ip route add fd00:10:96::/108 dev node0
}

write_configs() {
  mkdir -p "$dir/cni"
  cat >"$dir/cni/10-bridge.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local",
           "ranges": [[{"subnet": "$POD_CIDR"}], [{"subnet": "$POD_CIDR6"}]]}}]}
JSON
  cat >"$dir/containerd.toml" <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"] # would create /opt/containerd
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
restrict_oom_score_adj = true # lowering it needs CAP_SYS_RESOURCE
cni = { bin_dir = "$CNI_PATH", conf_dir = "$dir/cni" }
TOML
  cat >"$dir/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
clusterDNS: [169.254.20.10]
clusterDomain: cluster.local
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: "$dir/pki/ca.crt"}}
volumePluginDir: /var/lib/kubelet/volume-plugins
failSwapOn: false
# Keep restart back-off from growing: a killed container is back in 1 to 16 s, however often.
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
oomScoreAdj: 0
# The disk is shared: never evict for it, and keep images that cannot be pulled again.
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
YAML
  # The node's resolver, which denies every name.
  cat >"$dir/unbound.conf" <<'CONF'
server:
  interface: 127.0.0.1
  username: ""
  chroot: ""
  pidfile: ""
  use-syslog: no
  module-config: iterator
  local-zone: . static
CONF
  cat >"$dir/kube-proxy.yaml" <<YAML
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: "$dir/kubeconfig"}
mode: ${PROXY_MODE:-iptables}
clusterCIDR: $POD_CIDR,$POD_CIDR6
oomScoreAdj: 0
conntrack: {maxPerCore: 0} # the table size is machine-wide
YAML
}

node_ready() {
  [[ $(kubectl get node node -o jsonpath='{.spec.taints}{.metadata.name}') == node ]]
}

# Process 1 of the node. When it dies, the kernel ends every other process in
# the namespace, and their mounts, links and firewall rules go with them.
init() {
  isolate_mounts
  configure_network
  write_configs
  hook configure
  export KUBECONFIG=$dir/kubeconfig KUBECACHEDIR=/run/kubectl
  start unbound -d -c "$dir/unbound.conf"
  start containerd --config "$dir/containerd.toml"
  API_ADDRESS=$NODE_IP CONTROLLERS=1 "${self%/*}/control-plane.sh" up "$dir" &
  local control_plane=$!
  await ctr version
  IMAGE_ARGS='"sleep", "inf"' import_image localhost/pause:test "$(command -v busybox)"
  import_image localhost/busybox:test "$(command -v busybox)"
  import_image localhost/coredns:test "$(command -v coredns)"
  wait "$control_plane"
  hook start
  start kube-scheduler --kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false
  start kubelet --kubeconfig "$KUBECONFIG" --config "$dir/kubelet.yaml" \
    --node-ip "$NODE_IP,$NODE_IP6"
  await node_ready
  if hook keeps_kube_proxy; then start kube-proxy --config "$dir/kube-proxy.yaml"; fi
  await curl -fsS --noproxy '*' --max-time $((${LAB_PATIENCE:-60} / 60 + 1)) --cacert "$dir/pki/ca.crt" https://10.96.0.1/readyz
  touch "$dir/ready"
  sleep infinity &
  wait $!
}

# By default, the whole node would get as much CPU as any one other program on the machine.
readonly WEIGHT=4

# Under v1 the node's cgroups nest under the caller's, so the caller's limits still hold. Under v2
# the caller's has no controllers to hand down, so the node's is at the top.
make_cgroups() {
  local name parent group
  if cgroup_v2; then
    echo +cpu +cpuset +memory +pids >/sys/fs/cgroup/cgroup.subtree_control ||
      die "cannot enable the cpu, cpuset, memory and pids controllers; in a container, its top cgroup must hold no process"
    mkdir "/sys/fs/cgroup/nodens-test-$$"
    echo $((100 * WEIGHT)) >"/sys/fs/cgroup/nodens-test-$$/cpu.weight"
    echo "/sys/fs/cgroup/nodens-test-$$" >"$dir/cgroups"
    return
  fi
  for name in "${HIERARCHIES[@]}"; do
    parent=$(awk -F: -v name="$name" '$2 == name {print $3}' /proc/self/cgroup)
    parent=/sys/fs/cgroup/${name#name=}$parent
    group=$parent/nodens-test-$$
    mkdir "$group"
    echo "$group" >>"$dir/cgroups"
    if [[ $name == cpuset ]]; then cp "$parent"/cpuset.{cpus,mems} "$group"; fi
    if [[ -e $group/cpu.shares ]]; then echo $((1024 * WEIGHT)) >"$group/cpu.shares"; fi
  done
}

# Only the node's own processes join its cgroups, and not the one that waits for them outside.
enter_cgroups() {
  local group
  while read -r group; do echo 0 >"$group/cgroup.procs"; done <"$dir/cgroups"
  exec unshare --cgroup "$self" init "$dir"
}

up() {
  local program launcher
  for program in containerd ctr runc kubelet kube-{proxy,scheduler,controller-manager} \
    kubectl coredns unbound busybox iptables conntrack jq; do
    command -v "$program" >/dev/null || die "$program is not on PATH"
  done
  [[ -d /proc/sys/net/bridge ]] || modprobe br_netfilter
  if node_pid >/dev/null; then die "already up in $dir"; fi
  down
  mkdir -p "$dir/log"
  trap down EXIT # a failed start leaves nothing running
  make_cgroups
  hook prepare
  setsid unshare --net --mount --uts --ipc --pid --mount-proc --kill-child \
    "$self" enter "$dir" </dev/null >"$dir/log/init.log" 2>&1 &
  launcher=$!
  until [[ -e $dir/ready ]]; do # init gives up by itself, so this ends
    sleep 0.2
    kill -0 "$launcher" 2>/dev/null || die "start failed: $(tail -n 20 "$dir/log/init.log")"
    [[ -s $dir/node.pid ]] || pgrep -P "$launcher" >"$dir/node.pid" || true
  done
  trap - EXIT
}

remove_cgroup() { [[ ! -d $1 ]] || find "$1" -depth -type d -exec rmdir {} +; }

down() {
  local pid group
  [[ -f $dir/cgroups ]] || return 0
  if pid=$(node_pid); then kill -KILL "$pid"; fi
  # A cgroup can only be removed once it is empty, so this also waits for the exit.
  while read -r group; do await remove_cgroup "$group"; done <"$dir/cgroups"
  rm -rf "${dir:?}"/{var,etcd,run,cgroups,node.pid,ready}
}

(($# >= 2)) || die "usage: ${0##*/} up|down|exec|image DIR [ARGS...]"
self=$(realpath "$0")
dir=$(realpath -m "$2")
# shellcheck source=tests/lab/ebpf/hooks.sh
[[ -z ${EBPF_MODE:-} ]] || source "${self%/*}/ebpf/hooks.sh"
case $1 in
  up | down) "$1" ;;
  exec) hook join; on_node "${@:3}" ;;
  image) on_node "$self" import "$dir" "${@:3}" ;;
  # Internal: these run inside the node's namespaces.
  enter) (($$ == 1)) || die "enter is internal"; enter_cgroups ;;
  init) (($$ == 1)) || die "init is internal"; init ;;
  import) [[ $(hostname) == node ]] || die "import is internal"; import_image "${@:3}" ;;
  *) die "unknown command: $1" ;;
esac
