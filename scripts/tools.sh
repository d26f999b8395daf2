# shellcheck shell=bash
# Sourced by the other scripts: installs programs that are missing, and puts them on PATH.
# Debian's go to the system; the others to $NODENS_TOOLS, by default ~/.cache/nodens.

tools=${NODENS_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/nodens}
PATH=$tools/conda/bin:$tools/lint/bin:$tools/release/bin:$tools/python/bin:$tools/cargo/bin:$tools/promtool/usr/bin:$PATH:/usr/sbin:/sbin

# debian_packages PACKAGE...: their services are neither started nor left enabled. The versions
# are those of the Debian release.
debian_packages() {
  local package missing=() sudo=()
  command -v apt-get >/dev/null || { echo "there is no apt-get; install the equivalent of: $*" >&2; return 0; }
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq &&
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive RUNLEVEL=1 SYSTEMD_OFFLINE=1 \
      apt-get install -qq -y --no-install-recommends "${missing[@]}"
  for package in "${missing[@]}"; do
    [[ ! -d /run/systemd/system ]] || "${sudo[@]}" systemctl disable --now "$package" 2>/dev/null || true
  done
}

# image_system ARCHITECTURE: prints the root of a system that the image can take its programs from. That is
# Debian 13's packages, unpacked under $tools; nothing is installed. An nft before its 1.1.3 crashes as it reads
# the sets that a newer one on the host has made (kubernetes/kubernetes#136786).
image_system() {
  local system=$tools/debian-13-$1 keyring=/usr/share/keyrings/debian-archive-keyring.gpg work package record
  if [[ ! -d $system ]]; then
    debian_packages debian-archive-keyring >&2
    mkdir -p "$tools"
    work=$(mktemp -d "$system.XXXXXX")
    mkdir -p "$work"/{lists,archives}/partial "$work/root/var/lib/dpkg/status.d"
    echo "deb [signed-by=$keyring] ${DEBIAN_MIRROR:-http://deb.debian.org/debian} trixie main" >"$work/sources.list"
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=/dev/null
      -o "Dir::State::Lists=$work/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$work"
      -o "APT::Architecture=$1" -o "APT::Architectures::=$1" -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=true)
    { "${apt[@]}" update &&
      "${apt[@]}" install -y --download-only --no-install-recommends nftables iptables libgcc-s1 netbase base-files; } >&2 ||
      { rm -rf "$work"; echo "Debian 13's packages could not be fetched" >&2; return 1; }
    for package in "$work"/archives/*.deb; do
      dpkg-deb --vextract "$package" "$work/root" >"$work/files" || return
      record=$work/root/var/lib/dpkg/status.d/$(dpkg-deb --field "$package" Package)
      { dpkg-deb --field "$package"; echo "Status: install ok installed"; } >"$record"
      mv "$work/files" "$record.list"
    done
    mv --no-target-directory "$work/root" "$system" || [[ -d $system ]] || return
    rm -rf "$work"
  fi
  echo "$system"
}

# conda-forge's Prometheus has no promtool, and Debian's would install a server with it.
promtool_program() {
  ! command -v promtool >/dev/null || return 0
  mkdir -p "$tools/promtool"
  (cd "$tools/promtool" && { ((EUID != 0)) || apt-get update -qq; } &&
    apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb . && rm prometheus_*.deb usr/bin/prometheus)
}

# conda_folder NAME PIN...: programs from conda-forge. Rattler, a library from PyPI, installs them.
conda_folder() {
  local folder=$tools/$1 pins=("${@:2}")
  [[ $(xargs 2>/dev/null <"$folder/pins") != "${pins[*]}" ]] || return 0
  python_packages py-rattler==0.28.0 &&
    rm -rf "$folder" &&
    "$tools/python/bin/python" "$(dirname "${BASH_SOURCE[0]}")/conda-install.py" "$folder" "${pins[@]}" &&
    echo "${pins[*]}" >"$folder/pins"
}

# Kubernetes and its neighbours.
conda_packages() {
  conda_folder conda kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3 \
    kubernetes-helm=4.2.0 etcd=3.4.16 coredns=1.8.4 prometheus=2.34.0
}

lint_programs() { conda_folder lint actionlint=1.7.12 cargo-deny=0.19.0; }

release_programs() { conda_folder release kubernetes-helm=4.2.0 syft=1.44.0; }

python_packages() {
  if [[ ! -x $tools/python/bin/pip ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || debian_packages python3-venv
    python3 -m venv "$tools/python" || return
  fi
  "$tools/python/bin/pip" install --quiet "$@"
}
