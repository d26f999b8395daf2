#!/usr/bin/env python3
"""scale.py's measurement, as medians of alternating starts; then the smaller watches, and a real relist.

Needs what scale.py needs.
"""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from harness import CLUSTER_NAME, Samples, arguments, metric, wait_until
from scale import (
    CONTROL_PLANE,
    PORT,
    Api,
    api_server_pid,
    control_plane,
    fill,
    measure,
    moved,
    server_command,
)
from speed import await_answer, cpu_seconds, memory_mb, running

SERVICES = 10_000


def watching(what: str, command: list[str], work: Path) -> dict[str, float]:
    api_pid = api_server_pid(work)
    before = cpu_seconds(api_pid)
    with running([*command, "--watch", what, "--cluster-dns", "127.0.0.1:9"], 0, work) as server:
        await_answer(PORT, CLUSTER_NAME)
        return {"ready CPU s": cpu_seconds(server.pid), "API CPU s": cpu_seconds(api_pid) - before,
                "RSS MB": memory_mb(server.pid)}


def relist(command: list[str], work: Path, turn: int) -> dict[str, float]:
    with running(command, 0, work) as server:
        await_answer(PORT, CLUSTER_NAME, 60)
        before = memory_mb(server.pid)
        # A restarted API server has no history, so every kind that has missed a write is listed again.
        Api(work).send("PUT", moved(0, f"10.0.0.{turn + 1}"))
        Api(work).send("POST", {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": f"s{turn}", "namespace": "default"}})
        subprocess.check_call([CONTROL_PLANE, "restart", work])
        wait_until(lambda: metric("kubernetes_lists_total", admin=PORT + 1) >= 6)
        time.sleep(1)
        return {"MB before": before, "peak MB": memory_mb(server.pid, "VmHWM"), "MB after": memory_mb(server.pid)}


def main() -> None:
    args, samples = arguments(__doc__, rounds=5, servers="nodens,coredns"), Samples()
    with tempfile.TemporaryDirectory() as folder, control_plane(work := Path(folder)) as api:
        fill(api, SERVICES)
        commands = {name: server_command(name, work, args) for name in args.servers.split(",")}
        installed = [(name, command) for name, command in commands.items() if shutil.which(command[0])]
        for turn, (name, command) in enumerate(installed * args.rounds):
            samples.add(name, measure(api, command, work, SERVICES, turn))
        for what in ("headless", "services") * args.rounds:
            samples.add(f"nodens --watch {what}", watching(what, commands["nodens"], work))
        for turn in range(args.rounds):
            samples.add("a relist after a restart of the API server", relist(commands["nodens"], work, turn))
    samples.report()


if __name__ == "__main__":
    main()
