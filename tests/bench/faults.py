#!/usr/bin/env python3
"""nodens under a 100 MB memory cap, with bad upstreams, bad clients and reloads.

Exits with 1 if a promise of docs/performance.md does not hold. Needs root, nsd and dnsperf.
"""

import os
import resource
import signal
import socket
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from harness import (
    CLUSTER_NAME,
    PORT,
    Dnsperf,
    arguments,
    listing,
    memory_cap,
    metric,
    questions,
    report,
    serve,
)
from speed import (
    OUTSIDE,
    UPSTREAM,
    await_answer,
    memory_mb,
    running,
    upstream_command,
    write,
)
from synthetic import objects

SILENT, FADING = 15440, 15441


def settings(work: Path, ttl: int) -> str:
    write(work / "new.yaml", (
        f"upstream: 127.0.0.1:{SILENT}\nroutes:\n  example.test: {{upstream: '127.0.0.1:{UPSTREAM}', max-ttl: {ttl}}}\n"
        f"  pair.example.test: ['127.0.0.1:{FADING}', '127.0.0.1:{UPSTREAM}']\n"))
    return str((work / "new.yaml").replace(work / "nodens.yaml"))


def flood(work: Path, client: int, rate: int, seconds: int) -> Dnsperf:
    names = questions(work, f"flood-{client}", (f"{n}.{client}.{rate}.silent.test" for n in range(rate * (seconds + 1))))
    return Dnsperf(names, rate, seconds, "-a", f"127.0.1.{client}", "-q", "20000", "-t", "5", "-b", "4096")


def silent_upstream(work: Path, pid: int) -> bool:
    floods = [flood(work, client, 5000, 120) for client in range(1, 5)]
    cluster = Dnsperf(questions(work, "cluster", [CLUSTER_NAME]), 1000, 120)
    resident = []
    for _ in range(12):
        time.sleep(10)
        resident.append(round(memory_mb(pid)))
    sent, answered = cluster.counts()
    report("silent upstream", unique_names=sum(one.counts()[0] for one in floods), rss_mb_every_10_s=resident,
           peak_mb=memory_mb(pid, "VmHWM"), cluster_queries=sent, cluster_lost=sent - answered)
    return sent == answered and resident[-1] <= resident[5] * 1.1


def bad_neighbour(work: Path) -> bool:
    flooder = flood(work, 9, 20_000, 20)
    mixed = (name for n in range(20_000) for name in (CLUSTER_NAME, f"{n}.neighbour.example.test"))
    file = questions(work, "neighbour", mixed)
    with ExitStack() as held:
        def hold(count: int) -> None:
            for n in range(count):
                with suppress(OSError):
                    connection = held.enter_context(socket.create_connection(("127.0.0.1", PORT), 2, ("127.0.1.9", 0)))
                    connection.sendall(b"\x00\x40half" * (n % 2))

        hold(3000)
        victims = {"udp": Dnsperf(file, 1000, 18), "tcp": Dnsperf(file, 200, 18, "-m", "tcp", "-c", "4")}
        time.sleep(10)  # the first are timed out by now
        hold(3000)
        counts = {name: victim.counts() for name, victim in victims.items()}
    report("bad neighbour", flood=flooder.counts()[0], connections_refused=int(metric("tcp_connection_rejects_total")),
           **{f"{name}_answered": f"{answered} of {sent}" for name, (sent, answered) in counts.items()})
    return all(answered >= sent * 0.999 for sent, answered in counts.values())


def reloads(work: Path, pid: int) -> bool:
    load = Dnsperf(questions(work, "mixed", (name for one in OUTSIDE for name in (one, CLUSTER_NAME))), 10_000, 12)
    for n in range(100):
        time.sleep(0.1)
        settings(work, 100 + n)
        os.kill(pid, signal.SIGHUP)
    sent, answered = load.counts()
    applied = int(metric("reload_succeeded_total"))
    report("reloads", applied=applied, queries=sent, lost=sent - answered)
    return sent == answered and applied >= 100


def one_silent_of_two(work: Path) -> bool:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as first:
        def answer_for_a_while() -> None:
            for _ in range(200):
                query, peer = first.recvfrom(512)
                first.sendto(query[:2] + b"\x81" + query[3:], peer)

        first.bind(("127.0.0.1", FADING))
        threading.Thread(target=answer_for_a_while, daemon=True).start()
        load = Dnsperf(questions(work, "pair", (f"{n}.pair.example.test" for n in range(2000))), 200, 8, "-v")
        latencies, (sent, answered) = load.latencies_ms(), load.counts()
    report("one silent upstream of two", queries=sent, lost=sent - answered, slowest_ms=latencies[-1])
    return sent == answered and latencies[-1] < 100


def main() -> int:
    nodens = arguments(__doc__).nodens
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM)).bind(("127.0.0.1", SILENT))
        stack.enter_context(running(upstream_command(work), 1, work))
        command = serve(nodens, work, "--from", listing(work, objects(1000)), "--config", settings(work, 60))
        pid = stack.enter_context(running(command, 0, work)).pid
        stack.enter_context(memory_cap(pid, 100))
        await_answer(PORT, OUTSIDE[0])
        held = [silent_upstream(work, pid), bad_neighbour(work), reloads(work, pid), one_silent_of_two(work)]
    return 0 if all(held) else 1


if __name__ == "__main__":
    raise SystemExit(main())
