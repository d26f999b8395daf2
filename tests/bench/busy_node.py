#!/usr/bin/env python3
"""How long a pod waits for an answer while other pods keep every core busy.

The kernel shares a full node out by CPU requests, so each server runs in a cgroup with the weight of
its request, beside one spinning "pod" of 1000m for each core. Figures are medians over the rounds.
Then nodens starts there, with 10,000 Services, under the chart's probes.
Needs root, the cpu controller of cgroup v1 or v2, cc, nsd and dnspython.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import speed
from feed import Feed
from harness import PORT, Samples, metric, report, serve
from synthetic import objects

CORES = ",".join(map(str, sorted(os.sched_getaffinity(0))))
V1 = Path("/sys/fs/cgroup/cpu")
SERIAL = itertools.count()
PROBE_TIMEOUT = 3


@contextmanager
def cgroup(path: Path, millicores: int) -> Iterator[Path]:
    shares = max(2, millicores * 1024 // 1000)
    if not V1.exists():
        (path.parent / "cgroup.subtree_control").write_text("+cpu")
    path.mkdir()
    try:
        if V1.exists():
            (path / "cpu.shares").write_text(str(shares))
        else:  # as the kubelet converts it for a pod
            (path / "cpu.weight").write_text(str(1 + (shares - 2) * 9999 // 262142))
        yield path
    finally:
        path.rmdir()


def inside(group: Path, command: list[str]) -> list[str]:
    return ["sh", "-c", f'echo $$ >{group}/cgroup.procs && exec taskset -c {CORES} "$@"', "sh", *command]


class Node:
    def __init__(self, stack: ExitStack, work: Path) -> None:
        self.work = work
        self.group = stack.enter_context(cgroup((V1 if V1.exists() else V1.parent) / f"nodens-busy-{os.getpid()}", 64000))
        self.clients = stack.enter_context(cgroup(self.group / "clients", 64000))
        self.pods = [stack.enter_context(cgroup(self.group / f"pod-{core}", 1000)) for core in CORES.split(",")]
        stack.enter_context(speed.running(inside(self.clients, speed.upstream_command(work)), 0, work))
        speed.await_answer(speed.UPSTREAM, speed.OUTSIDE[0])

    @contextmanager
    def full(self) -> Iterator[None]:
        with ExitStack() as spinning:
            for pod in self.pods * 2:
                spinning.enter_context(speed.running(inside(pod, ["sh", "-c", "while :; do :; done"]), 0, self.work))
            yield

    def ask(self, port: int, load: str, rate: int, seconds: float) -> dict[str, float]:
        """The load "mixed" is cached names, with a miss in every 50."""
        if load in ("misses", "mixed"):
            every = 1 if load == "misses" else 50
            names = (speed.OUTSIDE[n % 1000] if n % every else f"{next(SERIAL)}.miss.example.test" for n in range(int(rate * seconds)))
            speed.write_queries(self.work / f"{load}.bin", ((name, "A") for name in names))
        command = [str(self.work / "pace"), "127.0.0.1", str(port), str(self.work / f"{load}.bin"), str(rate), str(seconds)]
        _, lost, median, p99, _ = map(int, subprocess.check_output(inside(self.clients, command)).split())
        return {"lost": lost, "p50 ms": median / 1e3, "p99 ms": p99 / 1e3}


def waits(node: Node, args: argparse.Namespace) -> None:
    samples = Samples()
    for _, entry in itertools.product(range(args.rounds), args.servers.split(",")):
        name, request = entry.split(":")
        command = speed.server_command(name, speed.FIRST_PORT, node.work, args)
        if not shutil.which(command[0]):
            continue
        with cgroup(node.group / "server", int(request)) as group, speed.running(inside(group, command), 0, node.work) as server:
            speed.await_answer(speed.FIRST_PORT, speed.OUTSIDE[0])
            node.ask(speed.FIRST_PORT, "cached", 5000, 0.4)
            samples.add(f"{entry}m idle node, cached, 1000", node.ask(speed.FIRST_PORT, "cached", 1000, 0.5))
            loads = args.loads.split(",") if entry == "nodens:100" else ["cached"]
            with node.full():
                for load, rate in itertools.product(loads, map(int, args.rates.split(","))):
                    figures = measured(node, server.pid, name == "nodens", load, rate, args.seconds)
                    samples.add(f"{entry}m full node, {load}, {rate}", figures)
    samples.report()


def measured(node: Node, pid: int, is_nodens: bool, load: str, rate: int, seconds: float) -> dict[str, float]:
    def totals() -> tuple[float, float]:
        stats = (task / "schedstat" for task in Path(f"/proc/{pid}/task").iterdir())
        return speed.cpu_seconds(pid), sum(int(file.read_text().split()[1]) for file in stats) / 1e9 if is_nodens else 0

    before = totals()
    figures = node.ask(speed.FIRST_PORT, load, rate, seconds)
    cpu, waited = (later - earlier for earlier, later in zip(before, totals()))
    return figures | {"millicores": cpu / seconds * 1e3} | ({"% waiting for a core": waited / seconds * 100} if is_nodens else {})


def start(node: Node, nodens: str) -> None:
    """With queries coming, and the probes in the agent's own cgroup, as the kubelet runs them."""
    feed = Feed(node.work, objects(10_000))
    command = serve(nodens, node.work, "--kubeconfig", feed.kubeconfig, "--upstream", f"127.0.0.1:{speed.UPSTREAM}")
    with node.full(), cgroup(node.group / "server", 100) as group, speed.running(inside(group, command), 0, node.work) as agent:
        began, probes, lost = time.monotonic(), [], 0.0

        def probe(kind: str) -> bool:
            asked = time.monotonic()
            done = subprocess.run(inside(group, [nodens, "probe", kind, "--socket", str(node.work / f"{PORT}.sock")]),
                                  capture_output=True, check=False)
            probes.append(time.monotonic() - asked)
            return done.returncode == 0

        speed.await_answer(PORT, speed.OUTSIDE[0])
        while not probe("ready"):
            lost += node.ask(PORT, "cached", 200, 0.5)["lost"]
            if not probe("live") or time.monotonic() - began > 120:
                raise SystemExit("the agent has not come up")
        report("a start on the full node", seconds=time.monotonic() - began, slowest_probe_s=max(probes), lost=lost,
               watch_waited_s=metric("cpu_wait_seconds_total", 'thread="watch"'))
        if agent.poll() is not None or max(probes) > PROBE_TIMEOUT:
            raise SystemExit("the watchdog or a probe has tripped")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodens", default=str(Path("target/release/nodens").resolve()))
    parser.add_argument("--coredns", default="coredns")
    parser.add_argument("--servers", default="floor:100,nodens:100,nodens:10,coredns:100", help="NAME:MILLICORES,...")
    parser.add_argument("--loads", default="cached,cluster,mixed,misses", help="for nodens:100; the others get cached")
    parser.add_argument("--rates", default="200,1000,5000", help="queries a second")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3)
    args = parser.parse_args()
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for program in ("pace", "echo"):
            speed.build(work, program)
        speed.write_questions(work)
        node = Node(stack, work)
        waits(node, args)
        start(node, args.nodens)


if __name__ == "__main__":
    main()
