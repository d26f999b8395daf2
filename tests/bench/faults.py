#!/usr/bin/env python3
"""nodens under a 100 MB memory cap, with bad upstreams, bad clients and reloads.

Exits with 1 if a promise of docs/performance.md does not hold. Needs root, nsd and dnsperf.
With --seconds, only the hostile pod runs, for that long.
"""

import math
import multiprocessing
import os
import resource
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import hostile
from harness import (
    ADMIN,
    CLUSTER_NAME,
    PORT,
    Dnsperf,
    arguments,
    listing,
    memory_cap,
    memory_group,
    metric,
    peak_mb,
    questions,
    report,
    scrape,
    serve,
    total,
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
from synthetic import objects, service_names

SILENT, FADING, SHARED = 15440, 15441, 15442
HOSTILE_SECONDS = 120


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


def busy_client(work: Path, pid: int) -> bool:
    """An ingress proxy beside a quiet pod. The agent loses its core now and then."""
    Dnsperf(questions(work, "cached", OUTSIDE), 2000, 1).counts()
    names = (f"{n}.busy.example.test" if n % 20 < 3 else OUTSIDE[n % len(OUTSIDE)] for n in range(420_000))
    busy = Dnsperf(questions(work, "busy", names), 20_000, 20, "-a", "127.0.1.8", "-q", "5000", "-b", "4096")
    quiet = Dnsperf(questions(work, "cluster", [CLUSTER_NAME]), 100, 20)
    before = metric("dns_dropped_total")
    for _ in range(3):
        time.sleep(4)
        os.kill(pid, signal.SIGSTOP)
        time.sleep(0.05)
        os.kill(pid, signal.SIGCONT)
    (sent, answered), (quiet_sent, quiet_answered) = busy.counts(), quiet.counts()
    turned_away = int(metric("dns_dropped_total") - before)
    report("busy client", queries=sent, lost=sent - answered, turned_away=turned_away, neighbour_lost=quiet_sent - quiet_answered)
    return sent == answered and sent >= 399_000 and turned_away == 0 and quiet_sent == quiet_answered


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


def background(stack: ExitStack, process: multiprocessing.Process) -> multiprocessing.Process:
    process.start()
    stack.callback(process.join)
    stack.callback(process.kill)
    return process


def stolen_seconds() -> float:
    """The time for which a virtual machine's cores were kept waiting. It shows in the latencies."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def neighbour(work: Path, seconds: int) -> bool:
    outside = questions(work, "cached", OUTSIDE)
    Dnsperf(outside, 2000, 1).counts()
    loads = {
        "cluster names": Dnsperf(questions(work, "cluster", service_names(1000)), 500, seconds, "-v"),
        "cached names": Dnsperf(outside, 500, seconds, "-v"),
        "misses": Dnsperf(questions(work, "misses", (f"{n}.example.test" for n in range(201 * seconds))), 200, seconds, "-v"),
        "cluster names over TCP": Dnsperf(questions(work, "tcp", service_names(1000)), 100, seconds, "-v", "-m", "tcp"),
    }
    held = []
    for name, load in loads.items():
        latencies, (sent, answered) = load.latencies_ms() or [math.inf], load.counts()
        p99 = latencies[len(latencies) * 99 // 100]
        report(f"beside a hostile pod: {name}", queries=sent, lost=sent - answered, p99_ms=p99, slowest_ms=latencies[-1])
        held.append(answered >= sent * 0.9999 and p99 < 20)
    return all(held)


def hostile_pod(nodens: str, work: Path, seconds: int) -> bool:
    with ExitStack() as stack:
        background(stack, multiprocessing.Process(target=hostile.upstream, args=(SHARED,)))
        group = stack.enter_context(memory_group(100))
        command = serve(nodens, work, "--from", listing(work, [*objects(1000), *hostile.costly_objects()]), "--query-log", "on",
                        "--upstream", f"127.0.0.1:{SHARED}", "--cluster-dns", f"127.0.0.1:{SHARED}")
        # A socket is charged to the cgroup in which it was made. Nobody reads the log.
        enter = ["sh", "-c", 'echo $$ > "$0" && exec taskset -c 0 "$@"', str(group / "cgroup.procs")]
        agent = stack.enter_context(subprocess.Popen([*enter, *command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT))
        stack.callback(agent.kill)
        await_answer(PORT, OUTSIDE[0])
        stolen = stolen_seconds()
        pod = background(stack, multiprocessing.Process(target=hostile.pod))
        served = neighbour(work, seconds)
        lives, peak = agent.poll() is None, peak_mb(group)
        report("hostile pod", agent_lives=lives, peak_mb_with_sockets=peak, cpu_stolen_s=stolen_seconds() - stolen)
        if lives:
            scraped = scrape(ADMIN)
            reasons = ("over_share", "not_reading", "queue_full")
            report("hostile pod's deeds", tcp_queries=int(total(scraped, "dns_requests_total", 'proto="tcp"')),
                   failures=int(total(scraped, "dns_failures_total")),
                   **{reason: int(total(scraped, "dns_dropped_total", reason)) for reason in reasons})
        return served and lives and peak < 100 and pod.is_alive()


def one_at_a_time(nodens: str, work: Path) -> bool:
    with ExitStack() as stack:
        stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM)).bind(("127.0.0.1", SILENT))
        stack.enter_context(running(upstream_command(work), 1, work))
        command = serve(nodens, work, "--from", listing(work, objects(1000)), "--config", settings(work, 60))
        pid = stack.enter_context(running(command, 0, work)).pid
        stack.enter_context(memory_cap(pid, 100))
        await_answer(PORT, OUTSIDE[0])
        held = [silent_upstream(work, pid), bad_neighbour(work), busy_client(work, pid), reloads(work, pid), one_silent_of_two(work)]
    return all(held)


def main() -> int:
    args = arguments(__doc__, timed=True)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as work:
        held = [] if args.seconds else [one_at_a_time(args.nodens, Path(work))]
        held.append(hostile_pod(args.nodens, Path(work), args.seconds or HOSTILE_SECONDS))
    return 0 if all(held) else 1


if __name__ == "__main__":
    raise SystemExit(main())
