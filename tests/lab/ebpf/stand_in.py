#!/usr/bin/env python3
"""A stand-in for an eBPF network plugin such as Cilium. It is a model, and no evidence of what a real one does.

This is its daemon, which hooks.sh starts on the lab's node. It loads datapath.c, and keeps its maps in step with
the API server and with the node's addresses.
"""

import argparse
import http.client
import ipaddress
import json
import ssl
import subprocess
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import bpf
from services import Address, Cluster, Object

PATHS = {
    "services": "/api/v1/services",
    "slices": "/apis/discovery.k8s.io/v1/endpointslices",
    "pods": "/api/v1/pods",
    "redirects": "/apis/cilium.io/v2/ciliumlocalredirectpolicies",
}
# A real plugin does not act on a change at once either.
REACTION_SECONDS = 0.1


class Watches:
    """Follows the API server and the node's addresses, and sets `changed` at each event."""

    def __init__(self, lab: Path) -> None:
        self.changed = threading.Event()
        self.objects: dict[str, list[Object]] = {kind: [] for kind in PATHS}
        self.tls = ssl.create_default_context(cafile=lab / "pki/ca.crt")
        self.tls.load_cert_chain(lab / "pki/admin.crt", lab / "pki/admin.key")
        url = subprocess.check_output(["kubectl", "config", "view", "-o", "jsonpath={..server}"], text=True)
        self.server = urlsplit(url).netloc
        for kind in PATHS:
            threading.Thread(target=self.follow, args=[kind], daemon=True).start()
        threading.Thread(target=self.follow_addresses, daemon=True).start()

    def get(self, path: str) -> http.client.HTTPResponse:
        connection = http.client.HTTPSConnection(self.server, context=self.tls)
        connection.request("GET", path)
        response = connection.getresponse()
        if response.status != http.HTTPStatus.OK:
            raise http.client.HTTPException(response.reason)
        return response

    def follow(self, kind: str) -> None:
        while True:
            try:
                self.list_and_watch(kind)
            except (OSError, http.client.HTTPException) as error:
                print(f"watching {kind}: {error}", flush=True)
                time.sleep(1)

    def list_and_watch(self, kind: str) -> None:
        listed = json.load(self.get(PATHS[kind]))
        known = {item["metadata"]["uid"]: item for item in listed["items"]}
        self.publish(kind, known)
        for line in self.get(f"{PATHS[kind]}?watch=1&resourceVersion={listed['metadata']['resourceVersion']}"):
            event = json.loads(line)
            if event["type"] == "ERROR":
                raise http.client.HTTPException(event["object"]["message"])
            uid = event["object"]["metadata"]["uid"]
            known[uid] = event["object"]
            if event["type"] == "DELETED":
                del known[uid]
            self.publish(kind, known)

    def publish(self, kind: str, known: dict[str, Object]) -> None:
        self.objects[kind] = list(known.values())
        self.changed.set()

    def follow_addresses(self) -> None:
        monitor = subprocess.Popen(["ip", "-4", "-oneline", "monitor", "address"], stdout=subprocess.PIPE)
        assert monitor.stdout
        for _ in monitor.stdout:
            self.changed.set()


def host_addresses(*, ignore_narrow_scopes: bool) -> set[str]:
    links = json.loads(subprocess.check_output(["ip", "-json", "-4", "address"]))
    return {
        address["local"]
        for link in links
        for address in link["addr_info"]
        if not (ignore_narrow_scopes and address["scope"] in ("host", "link"))
    }


def masquerade(pods: ipaddress.IPv4Network) -> None:
    mark = f"{bpf.FROM_POD_MARK}/{bpf.FROM_POD_MARK}"
    leaves_the_node = f"-s {pods} ! -d {pods} ! -o veth+ -j MASQUERADE"
    # The reply would otherwise go from pod to pod, past the conntrack entry that has to translate it.
    translated_by_the_host = f"-o veth+ -m mark --mark {mark} -m conntrack --ctstate DNAT -j SNAT --to-source {pods[1]}"
    for rule in leaves_the_node, translated_by_the_host:
        subprocess.check_call(["iptables", "-t", "nat", "-A", "POSTROUTING", *rule.split()])


def abort_sockets(backend: Address) -> None:
    """A connected UDP socket is translated only once, so it would keep sending to a backend that has gone."""
    # The node has a /run of its own, so these are the lab's pods.
    for network in Path("/proc/self/ns/net"), *Path("/run/netns").glob("cni-*"):
        abort = ["ss", "--kill", "--no-header", "--udp", "--numeric", "dst", f"{backend.ip}:{backend.port}"]
        # A pod may go meanwhile.
        subprocess.run(["nsenter", f"--net={network}", *abort], check=False)


def udp_backends(services: dict[Address, list[Address]]) -> set[Address]:
    return {backend for backends in services.values() for backend in backends if backend.protocol == "UDP"}


def update_services(old: dict[Address, list[Address]], new: dict[Address, list[Address]]) -> None:
    for service, backends in new.items():
        if old.get(service) != backends:
            bpf.set_service(service, backends)
            print(f"{time.time():.3f} {service} goes to {[backend.ip for backend in backends]}", flush=True)
    for service in old.keys() - new.keys():
        bpf.remove_service(service)


def update_host_addresses(old: set[str], new: set[str]) -> None:
    for ip in new - old:
        bpf.add_host_address(ip)
    for ip in old - new:
        bpf.remove_host_address(ip)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lab", type=Path, help="the folder of cluster.sh")
    parser.add_argument("--pods", type=ipaddress.IPv4Network, required=True)
    parser.add_argument("--translate", choices=["socket", "packet"], required=True, help="where to translate Services")
    parser.add_argument("--host-routing", action="store_true", help="route pods' packets past the host's stack")
    parser.add_argument("--masquerade", action="store_true", help="masquerade with iptables")
    parser.add_argument("--ignore-narrow-scopes", action="store_true",
                        help="do not count an address of scope host or link as the host's")
    return parser.parse_args()


def main() -> None:
    mode = arguments()
    bpf.require_the_lab()
    bpf.load(mode.lab / "ebpf/datapath.o")
    bpf.configure(translate_packets=mode.translate == "packet", uplink="node0" if mode.host_routing else None)
    if mode.translate == "socket":
        bpf.attach_to_sockets()
    if mode.masquerade:
        masquerade(mode.pods)

    watches = Watches(mode.lab)
    services: dict[Address, list[Address]] = {}
    addresses: set[str] = set()
    while watches.changed.wait():
        time.sleep(REACTION_SECONDS)
        watches.changed.clear()
        old_services, services = services, Cluster(**watches.objects).backends()
        old_addresses, addresses = addresses, host_addresses(ignore_narrow_scopes=mode.ignore_narrow_scopes)
        update_services(old_services, services)
        update_host_addresses(old_addresses, addresses)
        if mode.translate == "socket":
            for backend in udp_backends(old_services) - udp_backends(services):
                abort_sockets(backend)
        (bpf.STATE / "ready").touch()


if __name__ == "__main__":
    main()
