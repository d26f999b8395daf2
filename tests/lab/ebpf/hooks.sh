# shellcheck shell=bash disable=SC2154 # cluster.sh sets $self and $dir.
# Sourced by cluster.sh when EBPF_MODE is set: what the stand-in adds to each step of the lab.
# With EBPF_MODE set for `cluster.sh exec` too, the command's sockets are translated as a pod's are.

ebpf=${self%/*}/ebpf
case $EBPF_MODE in
  legacy) ebpf_flags=(--translate socket --masquerade) ;;
  bpf) ebpf_flags=(--translate socket --host-routing) ;;
  bpf-old) ebpf_flags=(--translate socket --host-routing --ignore-narrow-scopes) ;;
  beside) ebpf_flags=(--translate packet --masquerade) ;;
  beside-nomasq) ebpf_flags=(--translate packet) ;;
  *) die "unknown EBPF_MODE: $EBPF_MODE" ;;
esac

ebpf_keeps_kube_proxy() { [[ $EBPF_MODE == beside* ]]; }

# Outside the node, before it starts.
ebpf_prepare() {
  local unified group
  mkdir -p "$dir/ebpf/cni"
  clang -O2 -g -Wall -Werror -target bpf -mcpu=v3 -I "/usr/include/$(uname -m)-linux-gnu" \
    -c "$ebpf/datapath.c" -o "$dir/ebpf/datapath.o"
  ln -sf "$CNI_PATH"/{ptp,host-local,loopback} "$ebpf/cni.py" "$dir/ebpf/cni"
  # Programs for sockets attach only to a cgroup of v2, so under v1 the node gets one of those too.
  if ! cgroup_v2; then
    unified=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET) || die "no cgroup2 is mounted"
    group=$unified$(sed -n 's/^0:://p' /proc/self/cgroup)/nodens-test-$$
    mkdir "$group"
    echo "$group" >>"$dir/cgroups"
  fi
}

# On the node, before any daemon starts.
ebpf_configure() {
  # An untranslated cluster IP leaves by the default route, as on a real node. node0 has no ports,
  # so what is sent to this gateway goes nowhere.
  ip route delete 10.96.0.0/12
  ip neighbour add 10.0.0.1 lladdr 02:00:00:00:00:01 dev node0 nud permanent
  ip route add default via 10.0.0.1
  # The agent recognises the plugin by this link. It has the address of the pods' gateway.
  ip link add cilium_host up type bridge
  ip address add "${POD_CIDR%.*}.1/32" dev cilium_host

  rm "$dir"/cni/*.conflist
  cat >"$dir/cni/10-stand-in.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "ptp",
   "ipam": {"type": "host-local", "routes": [{"dst": "0.0.0.0/0"}], "ranges": [[{"subnet": "$POD_CIDR"}]]}},
  {"type": "cni.py"}]}
JSON
  sed -i "s|bin_dir = \"[^\"]*\"|bin_dir = \"$dir/ebpf/cni\"|" "$dir/containerd.toml"
  sed -i 's/^clusterDNS:.*/clusterDNS: [10.96.0.10]/' "$dir/kubelet.yaml"
  # An agent on the pod network cannot reach the node's resolver on loopback.
  echo "nameserver $NODE_IP" >"$dir/resolv.conf"
  printf '  %s\n' "interface: $NODE_IP" "access-control: 10.0.0.0/8 allow" >>"$dir/unbound.conf"

  # Pods have no IPv6, so Services must have none. Of two such flags, the last one counts.
  install -D /dev/stdin "$dir/ebpf/bin/kube-apiserver" <<SH
#!/bin/sh
exec "$(command -v kube-apiserver)" "\$@" --service-cluster-ip-range 10.96.0.0/12
SH
  PATH=$dir/ebpf/bin:$PATH
}

# On the node, once the API server answers.
ebpf_start() {
  local replaces=true
  kubectl apply -f "$ebpf/plugin.yaml"
  if ebpf_keeps_kube_proxy; then
    replaces=false
    kubectl apply -f "$ebpf/kube-proxy.yaml"
    kubectl -n kube-system create configmap kube-proxy --from-file "config.conf=$dir/kube-proxy.yaml"
  fi
  kubectl -n kube-system create configmap cilium-config \
    --from-literal "kube-proxy-replacement=$replaces" --from-literal enable-local-redirect-policy=true
  PATH=$ebpf:$PATH start stand_in.py "$dir" --pods "$POD_CIDR" "${ebpf_flags[@]}"
  await test -e /run/stand-in/ready
}

# Outside the node, before a command enters it. nsenter does not move a process to another cgroup.
ebpf_join() {
  local group
  node_pid >/dev/null || die "not up in $dir"
  group=$(tail -n 1 "$dir/cgroups")/commands
  mkdir -p "$group"
  echo 0 >"$group/cgroup.procs"
}
