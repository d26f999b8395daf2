#!/usr/bin/env python3
"""How nodens grows: with the cluster, with one Service, and under relists and a stream of events.

Start-up is measured from files and from the stand-in of feed.py, and everything else on the latter.
Needs cc, dnsperf and dnspython.
"""

import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path

from feed import Feed, encode, event
from harness import (
    PORT,
    Dnsperf,
    Samples,
    arguments,
    busy_us,
    listing,
    metric,
    questions,
    serve,
)
from scale import moved
from speed import await_answer, cpu_seconds, memory_mb, running
from synthetic import Object, endpoint, endpoint_slice, objects, service, service_names

RATE, RELISTED = 1000, 10_000
# Headless Services with pod names, by their number and their slices. They lie beside 10,000 others.
WIDE = {"100 endpoints in 1 slice": (10_005, 1), "10,000 endpoints in 100 slices": (10_015, 100)}
FRESH = (str(IPv4Address("10.1.0.0") + n * 7919 % 2**22) for n in range(2**22))


@contextmanager
def agent(nodens: str, work: Path, *source: str) -> Iterator[int]:
    command = serve(nodens, work, *source, "--upstream", "127.0.0.1:9", "--watch-timeout", "1h")
    with running(command, 0, work) as process:
        await_answer(PORT, service_names(1)[0], 120)
        yield process.pid


def event_us(feed: Feed, pid: int, slices: list[Object]) -> float:
    events = [event("MODIFIED", encode(one)) for one in slices]
    before, seen = cpu_seconds(pid), metric("kubernetes_watch_events_total")
    feed.send(events, RATE)
    time.sleep(0.1)
    if metric("kubernetes_watch_events_total") != seen + len(events):
        raise SystemExit("the agent has missed events")
    return (cpu_seconds(pid) - before) / len(events) * 1e6


def churn(services: int, count: int) -> list[Object]:
    return [moved(random.randrange(services), next(FRESH)) for _ in range(count)]


def sizes(nodens: str, work: Path, rounds: int, samples: Samples) -> None:
    clusters = {}
    for services in (1000, 10_000, 100_000):
        (folder := work / str(services)).mkdir()
        clusters[services] = listing(folder, objects(services)), Feed(folder, objects(services))
    for services, (file, feed) in [*clusters.items()] * rounds:
        row, names = f"{services} Services", random.sample(service_names(services), min(services, 30_000))
        with agent(nodens, work, "--from", file) as pid:
            samples.add(row, {"files CPU s": cpu_seconds(pid), "files MB": memory_mb(pid)})
        with agent(nodens, work, "--kubeconfig", feed.kubeconfig) as pid:
            samples.add(row, {"list CPU s": cpu_seconds(pid), "list MB": memory_mb(pid)})
            samples.add(row, {"event us": event_us(feed, pid, churn(services, 2000)),
                              "query us, 1,000 names": busy_us(work, PORT, pid, names[:1000]),
                              "query us, up to 30,000 names": busy_us(work, PORT, pid, names)})
            feed.watches.get()


def wide_slice(n: int, part: int) -> Object:
    item = endpoint_slice(n)
    item["metadata"]["name"] += f"-{part}"
    item["endpoints"] = [endpoint(n, part * 100 + i) for i in range(100)]
    return item


def one_service(nodens: str, work: Path, rounds: int, samples: Samples) -> None:
    wide = (item for n, parts in WIDE.values() for item in (service(n), *(wide_slice(n, p) for p in range(parts))))
    feed = Feed(work, [*objects(10_000), *wide])
    with agent(nodens, work, "--kubeconfig", feed.kubeconfig) as pid:
        for _ in range(rounds):
            for row, (n, parts) in WIDE.items():
                slices = [wide_slice(n, random.randrange(parts)) for _ in range(1000)]
                for one in slices:
                    one["endpoints"][0]["addresses"] = [next(FRESH)]
                own = service_names(n + 1)[n]
                pods = [f"{endpoint(n, i)['targetRef']['name']}.{own}" for i in range(parts * 100)]
                await_answer(PORT, pods[-1])
                samples.add(row, {"event us": event_us(feed, pid, slices),
                                  "query us, 100 pods": busy_us(work, PORT, pid, random.sample(pods, 100)),
                                  "query us, every pod": busy_us(work, PORT, pid, pods)})


def latency(names: str, pid: int, disturb: Callable[[], object]) -> dict[str, float]:
    before, load = metric("dns_responses_total"), Dnsperf(names, 5000, 60, "-v")
    time.sleep(0.1)
    disturb()
    load.stop()
    times, (sent, _) = load.latencies_ms(), load.counts()
    time.sleep(1)
    return {"p99 ms": times[len(times) * 99 // 100], "lost": sent - (metric("dns_responses_total") - before),
            "peak MB": memory_mb(pid, "VmHWM"), "MB after": memory_mb(pid)}


def disturbed(nodens: str, work: Path, rounds: int, samples: Samples) -> None:
    feed, names = Feed(work, objects(RELISTED)), questions(work, "cluster", service_names(RELISTED))
    for cores in [{0, 1}, {0}] * rounds:
        feed.hold(objects(RELISTED))
        with agent(nodens, work, "--kubeconfig", feed.kubeconfig) as pid:
            for thread in Path(f"/proc/{pid}/task").iterdir():
                os.sched_setaffinity(int(thread.name), cores)
            where = f"on {len(cores)} core(s)"
            samples.add(f"undisturbed, {where}", latency(names, pid, lambda: time.sleep(2)))
            for row in ("a relist", "a relist that changes every slice"):
                feed.expire()
                samples.add(f"{row}, {where}", latency(names, pid, feed.finish_relist))
                feed.hold(moved(n, next(FRESH)) for n in range(RELISTED))
            events = [event("MODIFIED", encode(one)) for one in churn(RELISTED, 3 * RATE)]
            samples.add(f"1,000 events a second, {where}", latency(names, pid, partial(feed.send, events, RATE)))
            feed.watches.get()


def main() -> None:
    args, samples = arguments(__doc__, rounds=5), Samples()
    random.seed(1)
    os.sched_setaffinity(0, {1})
    with tempfile.TemporaryDirectory() as folder:
        for measure in (sizes, one_service, disturbed):
            measure(args.nodens, Path(folder), args.rounds, samples)
            samples.report()


if __name__ == "__main__":
    main()
