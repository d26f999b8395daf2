#!/usr/bin/env python3
"""What the supervisor and the sandbox cost, how long a restart takes, and the memory for large inputs.

NODENS_RELEASED may name the binary of an earlier release, to be measured in the same run.
It moves into a network namespace of its own, for --node-setup. Needs root, nft, cc and dnspython.
"""

import os
import signal
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import dns.message
import dns.query
from harness import (
    ADMIN,
    CLUSTER_NAME,
    PORT,
    Samples,
    arguments,
    busy_us,
    enter_network_namespace,
    listing,
    processes,
    report,
    serve,
)
from speed import await_answer, memory_mb, running, write
from synthetic import objects, service_names

LINK_LOCAL = "169.254.20.10"
UPSTREAM = "--upstream", "127.0.0.1:9"


def shared_memory_mb(pid: int) -> float:
    """Of the process and its children. A page that they share counts once."""
    lines = (line for process in processes(pid) for line in Path(f"/proc/{process}/smaps_rollup").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def answer_seconds(timeout: float) -> float:
    """The time for one query, which is not repeated."""
    start = time.monotonic()
    if not dns.query.udp(dns.message.make_query(CLUSTER_NAME, "A"), LINK_LOCAL, timeout=timeout).answer:
        raise SystemExit("the answer is empty")
    return time.monotonic() - start


def on_the_node(name: str, binary: str, work: Path, cluster: str, samples: Samples) -> None:
    command = [binary, "serve", "--node-setup", "--from", cluster, "--socket", str(work / "node.sock"), *UPSTREAM]
    with running(command, 0, work) as agent:
        time.sleep(4)
        answer_seconds(1)
        figures = {"memory_mb": shared_memory_mb(agent.pid)}
        if len(processes(agent.pid)) > 1:
            for figure, cause in ("after_a_kill_s", signal.SIGKILL), ("after_a_freeze_s", signal.SIGSTOP):
                os.kill(processes(agent.pid)[1], cause)
                time.sleep(0.005)  # so that the old server cannot take the query with it
                figures[figure] = 0.005 + answer_seconds(10)
        samples.add(f"{name} --node-setup", figures)


def cpu(commands: dict[str, list[str]], work: Path, cluster: str, samples: Samples) -> None:
    """The servers take turns. New processes each time, since where one lands in memory affects its speed."""
    with ExitStack() as stack:
        agents = {}
        for n, (name, (binary, *flags)) in enumerate(commands.items()):
            command = serve(binary, work, "--from", cluster, *UPSTREAM, *flags, port=PORT + 2 * n, admin=ADMIN + 2 * n)
            agents[name] = PORT + 2 * n, stack.enter_context(running(command, 0, work)).pid
        for name, (port, pid) in agents.items():
            await_answer(port, CLUSTER_NAME)
            samples.add(name, {"cpu_us": busy_us(work, port, processes(pid)[-1], service_names(1000))})


def large_input(name: str, binary: str, work: Path, *flags: str) -> None:
    start = time.monotonic()
    with running(serve(binary, work, *UPSTREAM, *flags), 0, work) as agent:
        await_answer(PORT, CLUSTER_NAME, 60)
        took = time.monotonic() - start
        time.sleep(2)
        report(name, start_s=took, memory_mb=memory_mb(agent.pid), peak_mb=memory_mb(agent.pid, "VmHWM"))


def main() -> None:
    args = arguments(__doc__, rounds=5)
    binaries = {"nodens": args.nodens}
    if released := os.environ.get("NODENS_RELEASED"):
        binaries["released"] = str(Path(released).resolve())
    enter_network_namespace()
    with tempfile.TemporaryDirectory() as folder:
        work, samples = Path(folder), Samples()
        cluster = listing(work, objects(1000))
        commands = {name: [binary] for name, binary in binaries.items()} | {"nodens --supervise": [args.nodens, "--supervise"]}
        for _ in range(3 * args.rounds):
            cpu(commands, work, cluster, samples)
        for _ in range(args.rounds):
            for name, binary in binaries.items():
                on_the_node(name, binary, work, cluster, samples)
        samples.report()

        routes = write(work / "routes.yaml", "routes:\n" + "".join(f"  ad{n}.example: nxdomain\n" for n in range(80_000)))
        for name, binary in binaries.items():
            large_input(f"{name}, 80,000 routes", binary, work, "--from", listing(work, objects(10)), "--config", routes)
        cluster = listing(work, objects(10_000))
        for name, binary in binaries.items():
            large_input(f"{name}, 10,000 Services", binary, work, "--from", cluster)


if __name__ == "__main__":
    main()
