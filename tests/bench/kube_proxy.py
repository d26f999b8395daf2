#!/usr/bin/env python3
"""What an agent costs the API server, beside the real kube-proxy: a start, churn, rest, and a restart.

One API server takes the writes. Four more share its etcd: one with no client, and one each for copies
of kube-proxy, of `watch: all` and of `watch: headless`. So all see the same changes at the same time,
and a client's cost is its server's beyond the first's, divided by the copies. kube-proxy's iptables
programs do nothing. It takes half an hour and 16 GB. Needs root, nft, and what scale.py needs.
"""

import argparse
import http.client
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import metric, report, scrape, serve, wait_until
from scale import Api, api_server_pid, control_plane, fill, moved
from speed import cpu_seconds, memory_mb, running, write

CLIENTS = ("none", "kube-proxy", "all", "headless")
FIRST_PORT, FIRST_ADMIN, CHANGES_A_SECOND = 16000, 16100, 10
Costs = dict[str, dict[str, float]]


@dataclass
class Server:
    api: Api
    command: list[str]
    port: int
    work: Path
    stack: ExitStack
    pid: int = 0

    def start(self) -> None:
        self.pid = self.stack.enter_context(running(["taskset", "-c", "0,1", *self.command], 0, self.work)).pid

    def get(self, path: str) -> str:
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.api.tls)
        try:
            connection.request("GET", path, headers={"Accept-Encoding": "identity"})
            return connection.getresponse().read().decode()
        except OSError:
            return ""

    def requests(self) -> float:
        """Lists, gets and watches that have ended, and watches that are open."""
        pattern = r'^apiserver_(?:request_total|longrunning_requests)\{.*resource="(?:services|endpointslices|namespaces|nodes|servicecidrs)".* (\S+)$'
        return sum(map(float, re.findall(pattern, self.get("/metrics"), re.MULTILINE)))

    def sent(self) -> float:
        listed = subprocess.check_output(["nft", "--json", "list", "counter", "inet", "bench", f"p{self.port}"])
        return float(json.loads(listed)["nftables"][1]["counter"]["bytes"])


@contextmanager
def costs(servers: dict[str, Server], copies: int, row: str, into: Costs) -> Iterator[None]:
    """Reports one client's cost of what happens meanwhile, and adds it to `into`."""
    requests = {name: server.requests() for name, server in servers.items()}
    before = {name: (server.pid, cpu_seconds(server.pid), server.sent()) for name, server in servers.items()}
    yield
    spent = {}
    for name, server in servers.items():
        pid, cpu, sent = before[name]
        spent[name] = {"CPU ms": (cpu_seconds(server.pid) - cpu * (pid == server.pid)) * 1e3, "kB": (server.sent() - sent) / 1e3}
    for name, server in servers.items():
        spent[name]["requests"] = server.requests() - requests[name] * (before[name][0] == server.pid)
    own = {name: {key: (value - spent["none"][key]) / copies for key, value in spent[name].items()} for name in CLIENTS[1:]}
    compare(row, own)
    for name, figures in own.items():
        for key, value in figures.items():
            into.setdefault(name, {})[key] = into.get(name, {}).get(key, 0) + value


def compare(row: str, own: Costs) -> None:
    for name, figures in own.items():
        peer = own["kube-proxy"]
        ratios = {f"{key}, to kube-proxy's": value / peer[key] for key, value in figures.items() if peer[key] and name != "kube-proxy"}
        report(f"{row}: {name}", **figures, **ratios)


def client(name: str, admin: int, port: int, work: Path, nodens: str) -> list[str]:
    text = re.sub(r"(server: https://[^:]+):\d+", rf"\1:{port}", (work / "kubeconfig").read_text())
    kubeconfig = write(work / f"kubeconfig-{admin}", text)
    if name != "kube-proxy":
        return serve(nodens, work, "--kubeconfig", kubeconfig, "--watch", name, "--upstream", "127.0.0.1:9",
                     "--cluster-dns", "127.0.0.1:9", port=admin + 1000, admin=admin)
    return ["env", f"PATH={work}/bin:{os.environ['PATH']}", "GOGC=25", "kube-proxy", "--kubeconfig", kubeconfig, "--hostname-override", "node",
            "--proxy-mode", "iptables", "--iptables-min-sync-period", "59m", "--iptables-sync-period", "1h", "--v", "0",
            "--conntrack-max-per-core", "0", "--conntrack-tcp-timeout-established", "0", "--conntrack-tcp-timeout-close-wait", "0",
            "--oom-score-adj", "0", "--healthz-bind-address", f"127.0.0.1:{admin + 1000}", "--metrics-bind-address", f"127.0.0.1:{admin}"]


def settle(pids: Callable[[], list[int]]) -> None:
    """Waits until these processes have all but stopped working, for longer than any of them backs off."""
    calm = 0
    while calm < 8:
        before = sum(map(cpu_seconds, pids()))
        time.sleep(5)
        calm = calm + 1 if sum(map(cpu_seconds, pids())) - before < 0.5 else 0


def measure(args: argparse.Namespace, api: Api, work: Path, stack: ExitStack) -> None:
    fill(api, args.services)
    api.send("POST", {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"},
                      "status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]}})
    (work / "bin").mkdir()
    for program in (f"{family}{part}" for family in ("iptables", "ip6tables") for part in ("", "-save", "-restore")):
        Path(write(work / "bin" / program, '#!/bin/sh\ncase $* in *--version*) echo "iptables v1.8.9";; *--noflush*) cat >/dev/null;; esac\n')).chmod(0o755)
    command = Path(f"/proc/{api_server_pid(work)}/cmdline").read_text().split("\0")[:-1]
    servers = {name: Server(api, [*command, "--secure-port", str(port)], port, work, stack.enter_context(ExitStack()))
               for port, name in enumerate(CLIENTS, FIRST_PORT)}
    counters = "".join(f"counter p{one.port} {{}}\n" for one in servers.values())
    rules = "".join(f"tcp sport {one.port} counter name p{one.port}\n" for one in servers.values())
    subprocess.run(["nft", "-f", "-"], check=True, text=True,
                   input=f"table inet bench {{\n{counters}chain sent {{\ntype filter hook output priority 0\n{rules}}}\n}}\n")

    def start_servers() -> None:
        for server in servers.values():
            server.start()
        wait_until(lambda: all(server.get("/readyz") == "ok" for server in servers.values()))

    start_servers()
    time.sleep(10)
    pids: dict[int, int] = {}
    admins = {name: range(FIRST_ADMIN + 100 * at, FIRST_ADMIN + 100 * at + args.copies) for at, name in enumerate(CLIENTS[1:])}
    total: Costs = {}
    with costs(servers, args.copies, "a start", total):
        for trio in zip(*admins.values()):
            for name, admin in zip(admins, trio):
                pids[admin] = stack.enter_context(running(client(name, admin, servers[name].port, work, args.nodens), admin % 2, work)).pid
            time.sleep(3)
        settle(lambda: list(pids.values()))
    for name in ("all", "headless"):
        report(f"resident: {name}", MB=max(memory_mb(pids[admin]) for admin in admins[name]))

    api, changes = Api(work), args.minutes * 60 * CHANGES_A_SECOND
    with costs(servers, args.copies, f"{args.minutes} minutes of churn", total):
        began = time.monotonic()
        for n in range(changes):
            time.sleep(max(0, began + n / CHANGES_A_SECOND - time.monotonic()))
            api.send("PUT", moved(random.randrange(args.services), f"10.1.{n // 250}.{n % 250 + 1}"))
    compare("a start and the churn", total)
    if any(metric("kubernetes_watch_events_total", admin=admin) < changes for admin in admins["all"]):
        raise SystemExit("an agent has missed changes")
    for admin in admins["kube-proxy"]:
        seen = re.findall(r"^kubeproxy_sync_proxy_rules_endpoint_changes_total (\S+)", scrape(admin), re.MULTILINE)
        if float(seen[0]) < (args.services + changes) * 0.7:  # it leaves out the headless fifth
            raise SystemExit("a kube-proxy has missed changes")

    with costs(servers, args.copies, f"{args.minutes} minutes at rest", {}):
        time.sleep(args.minutes * 60)
    for name in ("all", "headless"):
        report(f"resident at the end: {name}", MB=max(memory_mb(pids[admin]) for admin in admins[name]))
    with costs(servers, args.copies, "a restart", {}):
        for server in servers.values():
            server.stack.close()
        Api(work).send("POST", {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "later", "namespace": "default"}})
        start_servers()
        settle(lambda: list(pids.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodens", default=str(Path("target/release/nodens").resolve()))
    parser.add_argument("--services", type=int, default=10_000)
    parser.add_argument("--copies", type=int, default=12)
    parser.add_argument("--minutes", type=int, default=10)
    args = parser.parse_args()
    if "BENCH_NAMESPACE" not in os.environ:  # kube-proxy changes the network's settings
        os.execvp("unshare", ["unshare", "--net", "env", "BENCH_NAMESPACE=own", sys.executable, "-B", *sys.argv])
    subprocess.check_call(["ip", "link", "set", "lo", "up"])
    random.seed(1)
    with tempfile.TemporaryDirectory() as folder, control_plane(work := Path(folder)) as api, ExitStack() as stack:
        measure(args, api, work, stack)


if __name__ == "__main__":
    main()
