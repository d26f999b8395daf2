#!/usr/bin/env python3
"""Where the CPU goes: the kernel's share and the busiest functions, under the loads that are hardest to win.

Needs root, perf, and what speed.py needs.
"""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from harness import arguments, report, wakeups
from misses import CONNECTIONS, LOADS, SECONDS, connection_us, cost_us
from speed import (
    FIRST_PORT,
    OUTSIDE,
    await_answer,
    build,
    offer,
    running,
    server_command,
    start_upstream,
    write_questions,
)


def shares(data: Path, key: str) -> dict[str, float]:
    text = subprocess.check_output(["perf", "report", "--stdio", "-i", data, "--sort", key], text=True)
    return {name: float(share) for share, name in re.findall(r"^ +([\d.]+)% +(?:\[.\] )?(\S+)", text, re.MULTILINE)[:6]}


def profile(row: str, work: Path, pid: int, load: Callable[[], int]) -> None:
    data = work / "perf.data"
    with subprocess.Popen(["perf", "record", "-q", "-e", "cpu-clock", "-o", data, "-p", str(pid)]) as perf:
        time.sleep(1)
        before, queries = wakeups(pid), load()
        perf.send_signal(signal.SIGINT)
    report(row, wakeups_a_query=(wakeups(pid) - before) / queries, percent=shares(data, "dso"), functions=shares(data, "sym"))


def measure(name: str, work: Path, port: int, pid: int) -> None:
    def connections() -> int:
        connection_us(port, pid)
        return CONNECTIONS

    def misses() -> int:
        cost_us(work, port, pid, "miss paced us")
        return LOADS["miss paced us"][0] * SECONDS

    await_answer(port, OUTSIDE[0])
    offer(port, work / "cached", "paced", 0.3)
    profile(f"{name}, cached names, busy", work, pid, lambda: offer(port, work / "cached", "busy", 3))
    if name == "nodens":
        profile(f"{name}, cluster names, busy", work, pid, lambda: offer(port, work / "cluster", "busy", 3))
    profile(f"{name}, a connection for each query", work, pid, connections)
    cost_us(work, port, pid, "miss busy us")  # It fills the cache.
    profile(f"{name}, misses, 2,000 a second", work, pid, misses)


def main() -> None:
    args = arguments(__doc__, servers="nodens,unbound")
    os.sched_setaffinity(0, {1})
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        build(work, "load")
        write_questions(work)
        start_upstream(stack, work)
        for port, name in enumerate(args.servers.split(","), FIRST_PORT):
            with running(server_command(name, port, work, args), 0, work) as server:
                measure(name, work, port, server.pid)


if __name__ == "__main__":
    main()
