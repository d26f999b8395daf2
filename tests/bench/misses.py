#!/usr/bin/env python3
"""CPU time for a cache miss and for a query on TCP, beside the peers, in one run.

A miss asks for a name that nobody has asked for, with the cache already full. TCP asks for cached
names, on eight lasting connections, or on a new connection for each query as a C library does.
Needs cc, nsd, dnsperf and dnspython; a peer that is not installed is left out.
"""

import itertools
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import dns.message
import dns.query
from harness import Dnsperf, Samples, arguments, metric, questions
from speed import OUTSIDE, cpu_seconds, memory_mb, start_servers

SECONDS, CONNECTIONS = 2, 3000
# The rate, and dnsperf's flags. Below 50 in flight, no peer's own limit is reached.
LOADS = {
    "miss busy us": (100_000, "-q 48"),
    "miss paced us": (2000, ""),
    "tcp busy us": (1_000_000, "-m tcp -c 8"),
    "tcp paced us": (10_000, "-m tcp -c 8"),
}
SERIAL = itertools.count()


def cost_us(work: Path, port: int, pid: int, load: str) -> float:
    rate, flags = LOADS[load]
    unique = (f"{n}.miss.example.test" for n in itertools.islice(SERIAL, rate * (SECONDS + 1)))
    file = questions(work, "load", unique if load.startswith("miss") else OUTSIDE)
    if load.startswith("tcp"):
        Dnsperf(file, 10_000, 0.2, port=port).counts()  # the misses have pushed these out
    before = cpu_seconds(pid)
    sent, answered = Dnsperf(file, rate, SECONDS, *flags.split(), port=port).counts()
    if answered < sent * 0.99:
        raise SystemExit(f"port {port}, {load}: {answered} of {sent} answered")
    return (cpu_seconds(pid) - before) / answered * 1e6


def connection_us(port: int, pid: int) -> float:
    before = cpu_seconds(pid)
    for name in itertools.islice(itertools.cycle(OUTSIDE), CONNECTIONS):
        if not dns.query.tcp(dns.message.make_query(name, "A"), "127.0.0.1", 2, port).answer:
            raise SystemExit(f"port {port}: no answer for {name} on TCP")
    return (cpu_seconds(pid) - before) / CONNECTIONS * 1e6


def main() -> None:
    args, samples = arguments(__doc__, rounds=5, servers="nodens,unbound,coredns"), Samples()
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = start_servers(stack, work, args, lambda port, pid: cost_us(work, port, pid, "miss busy us"))
        os.sched_setaffinity(0, {1})
        for _ in range(args.rounds):
            for load, name in itertools.product(LOADS, servers):
                samples.add(name, {load: cost_us(work, *servers[name], load)})
            for name, server in servers.items():
                samples.add(name, {"tcp connection us": connection_us(*server)})
        if "nodens" in servers:
            port, pid = servers["nodens"]
            # dnsperf counts an empty reply with TC as an answer.
            if turned_away := metric("dns_dropped_total", admin=port + 100):
                raise SystemExit(f"nodens turned {turned_away:.0f} queries away, so its figures are too good")
            samples.add("nodens", {"full cache entries": metric("cache_entries", admin=port + 100), "RSS MB": memory_mb(pid)})
    samples.report()


if __name__ == "__main__":
    main()
