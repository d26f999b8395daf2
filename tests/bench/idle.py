#!/usr/bin/env python3
"""What an agent costs while nobody asks and nothing changes, beside CoreDNS on the same real API server.

It moves into a network namespace of its own, for --node-setup. Needs root, nft and what scale.py needs.
"""

import ctypes
import resource
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from harness import ADMIN, arguments, report, scrape, serve, wait_until, wakeups
from scale import control_plane, server_command
from speed import cpu_seconds, running, write

MINUTES, CLONE_NEWNET = 2, 0x40000000


def main() -> None:
    args = arguments(__doc__, servers="nodens,coredns")
    if ctypes.CDLL(None).unshare(CLONE_NEWNET):
        raise SystemExit("it needs root, to make a network namespace")
    subprocess.check_call(["ip", "link", "set", "lo", "up"])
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
        before = {name: (cpu_seconds(pid), wakeups(pid)) for name, pid in pids.items()}
        time.sleep(60 * MINUTES)
        for name, pid in pids.items():
            cpu, woken = before[name]
            report(name, cpu_ms_a_minute=(cpu_seconds(pid) - cpu) * 1e3 / MINUTES,
                   wakeups_a_minute=(wakeups(pid) - woken) / MINUTES)

        agent, children = cpu_seconds(pids["nodens"]), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        for _ in range(100):
            scrape(ADMIN)
            subprocess.check_call(probe, stdout=subprocess.DEVNULL)
        report("each", scrape_ms=(cpu_seconds(pids["nodens"]) - agent) * 10,
               probe_ms=(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - children) * 10)


if __name__ == "__main__":
    main()
