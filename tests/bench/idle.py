#!/usr/bin/env python3
"""What an agent costs while nobody asks and nothing changes, beside CoreDNS on the same real API server.

It moves into a network namespace of its own, for --node-setup. Needs root, nft and what scale.py needs.
"""

import resource
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from harness import (
    ADMIN,
    arguments,
    enter_network_namespace,
    processes,
    report,
    scrape,
    serve,
    wait_until,
    wakeups,
)
from scale import control_plane, server_command
from speed import cpu_seconds, running, write

MINUTES = 2


def totals(pid: int) -> tuple[float, int]:
    """The CPU time and the wake-ups of all its processes."""
    return sum(map(cpu_seconds, processes(pid))), sum(map(wakeups, processes(pid)))


def main() -> None:
    args = arguments(__doc__, servers="nodens,coredns")
    enter_network_namespace()
    with tempfile.TemporaryDirectory() as folder, control_plane(work := Path(folder)), ExitStack() as stack:
        flags = "--kubeconfig", str(work / "kubeconfig"), "--config", write(work / "nodens.yaml", "upstream: 127.0.0.1:9")
        probe = [args.nodens, "probe", "ready", "--socket", str(work / "node.sock")]
        commands = {
            "nodens": serve(args.nodens, work, *flags),
            "nodens --node-setup": [args.nodens, "serve", *flags, "--node-setup", *probe[-2:],
                                    "--cluster-dns", "192.0.2.53", "--check-cluster-domain", "off"],
            "coredns": server_command("coredns", work, args),
        }
        pids = {name: stack.enter_context(running(command, 0, work)).pid for name, command in commands.items()
                if name.split()[0] in args.servers.split(",") and shutil.which(command[0])}
        wait_until(lambda: subprocess.run(probe, capture_output=True, check=False).returncode == 0)
        time.sleep(10)
        before = {name: totals(pid) for name, pid in pids.items()}
        time.sleep(60 * MINUTES)
        for name, pid in pids.items():
            (cpu, woken), (cpu_before, woken_before) = totals(pid), before[name]
            report(name, cpu_ms_a_minute=(cpu - cpu_before) * 1e3 / MINUTES,
                   wakeups_a_minute=(woken - woken_before) / MINUTES)

        agent, children = cpu_seconds(pids["nodens"]), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        for _ in range(100):
            scrape(ADMIN)
            subprocess.check_call(probe, stdout=subprocess.DEVNULL)
        report("each", scrape_ms=(cpu_seconds(pids["nodens"]) - agent) * 10,
               probe_ms=(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - children) * 10)


if __name__ == "__main__":
    main()
