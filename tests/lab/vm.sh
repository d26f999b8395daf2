#!/usr/bin/env bash
# vm.sh KERNEL.deb COMMAND...: runs COMMAND as root on one of Debian's kernels, in an emulated x86-64
# machine. That gives what a development machine may lack: cgroup v2, IPVS, another nftables.
#
# The guest reads this machine's /usr and /etc, the repository, the tools and $NODENS, and writes only
# to its own memory. Get a kernel with `apt-get download linux-image-6.1.0-59-amd64`.
#
#   VM_SHARE=DIR   one more folder to read
#   VM_TAP=NAME    a network card, on this tap device (default: none)
set -euo pipefail
(($# >= 2)) || { echo "usage: ${0##*/} KERNEL.deb COMMAND..." >&2; exit 2; }
project=$(realpath "$(dirname "$0")/../..")
# shellcheck source=scripts/tools.sh
source "$project/scripts/tools.sh"
debian_packages qemu-system-x86 busybox-static cpio kmod

kernel=$tools/kernels/$(basename "$1" .deb)
if ! compgen -G "$kernel/lib/modules/*/modules.dep" >/dev/null; then
  mkdir -p "$kernel"
  dpkg-deb --extract "$1" "$kernel"
  depmod -b "$kernel" "$(ls "$kernel/lib/modules")"
fi
release=$(ls "$kernel/lib/modules")
shift

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
install -D "$(command -v busybox)" "$work/root/boot/busybox"
modprobe -d "$kernel" -S "$release" --show-depends -a virtio_pci virtio_net 9pnet_virtio 9p overlay |
  awk '$1 == "insmod" && !seen[$2]++ {print $2}' >"$work/root/modules"
xargs cp -t "$work/root/boot" <"$work/root/modules"

mkdir "$work/job"
{
  # Everything takes some twenty times as long here.
  export LAB_PATIENCE=${LAB_PATIENCE:-900}
  declare -p PATH LAB_PATIENCE ${NODENS:+NODENS} ${PROXY_MODE:+PROXY_MODE}
  echo "export HOME=/root NODENS_TOOLS=${tools@Q}; cd ${project@Q}"
  # A node has these loaded before kube-proxy starts.
  echo "modprobe -a nf_conntrack br_netfilter"
  echo "${*@Q}"
} >"$work/job/run"

devices=(-nic none)
[[ -z ${VM_TAP:-} ]] || devices=(-nic "tap,ifname=$VM_TAP,script=no,downscript=no,model=virtio-net-pci")
mounts=''
# share FOLDER PLACE [rw]
share() {
  local tag=s${#devices[@]} host=,readonly=on guest=ro,cache=loose
  [[ ${3:-} != rw ]] || host='' guest=rw
  devices+=(-virtfs "local,path=$1,mount_tag=$tag,security_model=none,multidevs=remap$host")
  mounts+="mkdir -p ${2@Q}; mount -t 9p -o trans=virtio,msize=512000,$guest $tag ${2@Q}"$'\n'
}
share /usr /lower/usr
share /etc /lower/etc
share "$kernel" /new/kernel
share "$work/job" /new/job rw
for folder in "$project" "$tools" ${NODENS:+"$(dirname "$NODENS")"} ${VM_SHARE:+"$VM_SHARE"}; do
  share "$folder" "/new$folder"
done

# The root is a tmpfs of its own, since a container runtime cannot pivot away from an initramfs.
cat >"$work/root/init" <<INIT
#!/boot/busybox sh
/boot/busybox --install -s /boot
export PATH=/boot
for module in \$(cat /modules); do insmod /boot/\${module##*/}; done
mkdir /new /upper; mount -t tmpfs -o mode=755 tmpfs /new; mount -t tmpfs tmpfs /upper
$mounts
cd /new
for name in usr etc; do
  mkdir \$name /upper/\$name /upper/\$name.work
  mount -t overlay -o lowerdir=/lower/\$name,upperdir=/upper/\$name,workdir=/upper/\$name.work overlay \$name
done
for name in bin sbin lib lib64; do ln -s usr/\$name \$name; done
mkdir -p proc sys dev run tmp root var/lib var/log; ln -s /run var/run
rm -rf usr/lib/modules; ln -s /kernel/lib/modules usr/lib/modules
mount -t proc proc proc; mount -t sysfs sysfs sys; mount -t devtmpfs devtmpfs dev
mount -t cgroup2 -o nsdelegate cgroup2 sys/fs/cgroup
mkdir dev/pts dev/shm; mount -t devpts devpts dev/pts
ln -s /proc/self/fd dev/fd; ln -s fd/0 dev/stdin; ln -s fd/1 dev/stdout; ln -s fd/2 dev/stderr
ip link set lo up
exec switch_root /new /bin/bash -c '/bin/bash /job/run; echo \$? >/job/status; echo o >/proc/sysrq-trigger; read -rt 9'
INIT
chmod +x "$work/root/init"
(cd "$work/root" && find . | cpio --quiet -o -H newc) >"$work/initrd"

qemu-system-x86_64 -accel tcg -cpu Westmere -smp 1 -m 6G -display none -serial stdio -monitor none -no-reboot \
  -kernel "$kernel/boot/vmlinuz-$release" -initrd "$work/initrd" "${devices[@]}" \
  -append 'console=ttyS0 loglevel=1 panic=-1 mitigations=off cryptomgr.notests' </dev/null
exit "$(cat "$work/job/status" 2>/dev/null || echo 1)"
