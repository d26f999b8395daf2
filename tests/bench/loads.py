#!/usr/bin/env python3
"""CPU time for an answer under speed.py's busy load: with other questions, and while queries are counted.

Each figure is the median of its ratio to a row measured in the same round. One process can be a fifth
faster than its twin, so every round has new ones.
Needs cc, nsd, dnsperf and dnspython.
"""

import json
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import speed
from harness import PORT, Samples, arguments, listing, serve
from synthetic import objects

FLAGS = {
    "nodens": [],
    "namespace-metrics": ["--namespace-metrics"],
    "query-log": ["--query-log=rcodes=SERVFAIL"],
}
# The server, the questions, and the row that it is held to.
ROWS = {
    "the floor": ("floor", "cached", "the floor"),
    "1,000 cached names": ("nodens", "cached", "the floor"),
    "with top": ("nodens", "cached", "1,000 cached names"),
    "with namespace-metrics": ("namespace-metrics", "cached", "1,000 cached names"),
    "with a query log of errors": ("query-log", "cached", "1,000 cached names"),
    "10,000 cached names": ("nodens", "many", "1,000 cached names"),
    "four addresses in rotation": ("nodens", "rotated", "the floor"),
    "cluster names": ("nodens", "cluster", "the floor"),
}


def write_questions(work: Path) -> None:
    speed.write_questions(work)
    for stem, pattern, count in (("many", "host-{}.api", 10_000), ("rotated", "host-{}.set", 1000)):
        speed.write_queries(work / f"{stem}.bin", ((f"{pattern.format(n)}.example.test", "A") for n in range(count)))


def cost_us(row: str, nodens: str, work: Path, samples: Samples) -> float:
    server, stem, _ = ROWS[row]
    command = [str(work / "echo"), str(PORT)]
    if server in FLAGS:
        command = serve(nodens, work, "--from", str(work / "cluster.json"), "--upstream", f"127.0.0.1:{speed.UPSTREAM}", *FLAGS[server])
    with speed.running(command, 0, work) as process, ExitStack() as stack:
        speed.await_answer(PORT, speed.OUTSIDE[0])
        speed.offer(PORT, work / stem, "busy", 1.5 if stem == "many" else 0.3)
        if row == "with top":
            top = [nodens, "top", "--socket", str(work / f"{PORT}.sock"), "--for", "1500ms", "--output", "json"]
            reader = stack.enter_context(subprocess.Popen(top, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
            time.sleep(0.1)
        before = speed.cpu_seconds(process.pid)
        answered = speed.offer(PORT, work / stem, "busy", 1)
        cost = (speed.cpu_seconds(process.pid) - before) / answered * 1e6
        if row == "with top":
            samples.add(row, {"share counted": json.loads(reader.communicate()[0])["queries"] / answered})
        return cost


def main() -> None:
    args, samples = arguments(__doc__, rounds=15), Samples()
    os.sched_setaffinity(0, {1})
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for program in ("load", "echo"):
            speed.build(work, program)
        write_questions(work)
        listing(work, objects(speed.SERVICES))
        speed.start_upstream(stack, work)
        for _ in range(args.rounds):
            costs = {}
            for row, (_server, _stem, other) in ROWS.items():
                costs[row] = cost_us(row, args.nodens, work, samples)
                samples.add(row, {"us": costs[row], f"times {other}": costs[row] / costs[other]})
    samples.report()


if __name__ == "__main__":
    main()
