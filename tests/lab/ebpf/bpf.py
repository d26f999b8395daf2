"""Loads and attaches the programs of datapath.c, and writes its maps. It works only on the lab's node."""

import ctypes
import functools
import os
import socket
import struct
import subprocess
from pathlib import Path

from services import Address

STATE = Path("/run/stand-in")
PINS, CGROUP = STATE / "bpf", STATE / "cgroup"
MAX_BACKENDS = 4
FROM_POD_MARK = 0xF00
# From <linux/bpf.h>.
ATTACH_TYPES = {"connect4": 10, "sendmsg4": 14, "recvmsg4": 19, "getpeername4": 29}
ALLOW_MULTI = 2

libbpf = ctypes.CDLL("libbpf.so.1")
libbpf.bpf_object__open.restype = ctypes.c_void_p


def require_the_lab() -> None:
    if socket.gethostname() != "node" or not Path("/sys/class/net/node0").exists():
        raise SystemExit("this runs only on the node of tests/lab/cluster.sh")


def require_the_labs_own_cgroup() -> None:
    """A program on any other cgroup would redirect the sockets of the machine's own processes."""
    # Only the machine's root cgroup lacks this file.
    if not (CGROUP / "cgroup.type").exists():
        raise SystemExit("the node is in the machine's root cgroup")
    # A process outside the node's pid namespace is listed as 0.
    if any("0" in members.read_text().split() for members in CGROUP.rglob("cgroup.procs")):
        raise SystemExit("the node's cgroup holds a process from outside the node")


def call(function: str, *arguments: object) -> int:
    result: int = getattr(libbpf, function)(*arguments)
    if result < 0:
        raise OSError(-result, f"{function}: {os.strerror(-result)}")
    return result


@functools.cache
def pinned(name: str) -> int:
    return call("bpf_obj_get", bytes(PINS / name))


def mount(kind: str, folder: Path) -> None:
    subprocess.check_call(["mount", "--mkdir", "--types", kind, kind, folder])


def load(compiled: Path) -> None:
    mount("bpf", PINS)
    programs = ctypes.c_void_p(libbpf.bpf_object__open(bytes(compiled)))
    if not programs:
        raise SystemExit(f"{compiled} cannot be opened")
    call("bpf_object__load", programs)
    call("bpf_object__pin", programs, bytes(PINS))


def attach_to_sockets() -> None:
    # In the node's cgroup namespace, the top of this mount is the node's cgroup.
    mount("cgroup2", CGROUP)
    require_the_labs_own_cgroup()
    cgroup = os.open(CGROUP, os.O_RDONLY)
    for program, attach_type in ATTACH_TYPES.items():
        call("bpf_prog_attach", pinned(program), cgroup, attach_type, ALLOW_MULTI)
    os.close(cgroup)


def attach_to_link(link: str) -> None:
    subprocess.check_call(["tc", "qdisc", "add", "dev", link, "clsact"])
    for direction, program in ("ingress", "from_pod"), ("egress", "to_pod"):
        subprocess.check_call(["tc", "filter", "add", "dev", link, direction, "bpf", "da", "pinned", PINS / program])


def put(table: str, key: bytes, value: bytes) -> None:
    call("bpf_map_update_elem", pinned(table), key, value, ctypes.c_uint64(0))


def packed(address: Address) -> bytes:
    protocol = getattr(socket, f"IPPROTO_{address.protocol}")
    return socket.inet_aton(address.ip) + struct.pack("!H", address.port) + struct.pack("H", protocol)


def configure(*, translate_packets: bool, uplink: str | None) -> None:
    put("config", bytes(4), struct.pack("II", translate_packets, socket.if_nametoindex(uplink) if uplink else 0))


def set_service(service: Address, backends: list[Address]) -> None:
    kept = backends[:MAX_BACKENDS]
    put("services", packed(service), struct.pack(f"I{8 * MAX_BACKENDS}s", len(kept), b"".join(map(packed, kept))))


def remove_service(service: Address) -> None:
    call("bpf_map_delete_elem", pinned("services"), packed(service))


def add_pod(ip: str, link: str, pod_mac: str, host_mac: str) -> None:
    macs = bytes.fromhex((pod_mac + host_mac).replace(":", ""))
    put("endpoints", socket.inet_aton(ip), struct.pack("I", socket.if_nametoindex(link)) + macs)


def add_host_address(ip: str) -> None:
    put("endpoints", socket.inet_aton(ip), bytes(16))


def remove_host_address(ip: str) -> None:
    call("bpf_map_delete_elem", pinned("endpoints"), socket.inet_aton(ip))
