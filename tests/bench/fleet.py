#!/usr/bin/env python3
"""What 50 agents ask of one real API server with 10,000 Services: at an install, at rest, and after its restart.

They run as the chart's service account, under its FlowSchemas. Needs what scale.py needs, and kubectl.
"""

import http.client
import re
import statistics
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

from harness import arguments, report, scrape, serve, total
from scale import CONTROL_PLANE, Api, api_server_pid, control_plane, fill, moved
from speed import HERE, cpu_seconds, running, write

AGENTS, FIRST_PORT, KINDS, WRITES = 50, 15600, 3, 2000
ADMINS = range(FIRST_PORT + AGENTS, FIRST_PORT + 2 * AGENTS)
REQUESTS = r'^nodens_kubernetes_rest_client_requests_total\{code="(.*?)".* (\d+)$'


def kubectl(work: Path, *words: str) -> str:
    return subprocess.check_output(["kubectl", "--kubeconfig", work / "kubeconfig", "--cache-dir", work, *words], text=True)


@contextmanager
def fleet(nodens: str, work: Path, spread: str) -> Iterator[None]:
    with ExitStack() as stack:
        pods = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # an agent that finds its socket does not wait
        for port, admin in enumerate(ADMINS, FIRST_PORT):
            flags = "--kubeconfig", str(work / "agent"), "--upstream", "127.0.0.1:9", "--list-spread", spread
            stack.enter_context(running(serve(nodens, pods, *flags, port=port, admin=admin), port % 2, work))
        yield


@contextmanager
def scheduler(api: Api) -> Iterator[None]:
    """Reports how long the scheduler's requests take meanwhile."""
    connection, times, done = http.client.HTTPSConnection(api.host, context=api.tls), [], threading.Event()

    def ask() -> None:
        while not done.wait(0.05):
            start = time.monotonic()
            connection.request("GET", "/api/v1/nodes", headers={"Impersonate-User": "system:kube-scheduler"})
            connection.getresponse().read()
            times.append((time.monotonic() - start) * 1e3)

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask)
        try:
            yield
        finally:
            done.set()
        asking.result()
    report("the scheduler meanwhile", requests=len(times), median_ms=statistics.median(times), slowest_ms=max(times))


def counts() -> Counter[str]:
    found: Counter[str] = Counter()
    for admin in ADMINS:
        try:
            scraped = scrape(admin)
        except OSError:  # it has not started yet
            continue
        found["lists"] += int(total(scraped, "kubernetes_lists_total"))
        for code, count in re.findall(REQUESTS, scraped, re.MULTILINE):
            found.update({"requests": int(count), f"status {code}": int(count)})
    return found


def watch(row: str, before: Counter[str], done: Callable[[Counter[str], float], bool]) -> None:
    """Reads every agent's counters each second, and reports how they moved."""
    start, steps = time.monotonic(), [before]
    while not done(steps[-1] - before, time.monotonic() - start):
        if len(steps) > 300:
            raise SystemExit(f"{row}: only {steps[-1] - before}")
        time.sleep(1 - (time.monotonic() - start) % 1)
        steps.append(counts())
    each = [later - earlier for earlier, later in pairwise(steps)]
    series = {f"{key} each second": " ".join(str(step[key]) for step in each) for key in ("requests", "lists")}
    report(row, seconds=round(time.monotonic() - start), **(steps[-1] - before), **series)


def all_listed(since: Counter[str], _seconds: float) -> bool:
    return since["lists"] >= AGENTS * KINDS


def list_mb(api: Api) -> float:
    connection, size = http.client.HTTPSConnection(api.host, context=api.tls), 0
    for path in ("/api/v1/namespaces", "/api/v1/services", "/apis/discovery.k8s.io/v1/endpointslices"):
        connection.request("GET", path + "?resourceVersion=0", headers={"Accept": "application/vnd.kubernetes.protobuf"})
        size += len(connection.getresponse().read())
    return size / 1e6


def write_us(work: Path, api_pid: int, turn: int) -> float:
    """The API server's CPU for each write of a slice, with whoever is watching."""
    api, before = Api(work), cpu_seconds(api_pid)
    for n in range(WRITES):
        api.send("PUT", moved(n, f"10.{turn}.{n // 250}.{n % 250 + 1}"))
    return (cpu_seconds(api_pid) - before) / WRITES * 1e6


def main() -> None:
    nodens = arguments(__doc__).nodens
    with tempfile.TemporaryDirectory() as folder, control_plane(work := Path(folder)) as api:
        fill(api, 10_000)
        install = "apply", "-f", str(HERE.parent.parent / "manifests/nodens.yaml")
        kubectl(work, *install)
        kubectl(work, "delete", "flowschemas", "-l", "app.kubernetes.io/name=nodens")
        write(work / "agent", (work / "kubeconfig").read_text() + "    as: system:serviceaccount:kube-system:nodens\n")
        api_pid = api_server_pid(work)
        report("one agent's lists", mb=list_mb(api))
        unwatched = write_us(work, api_pid, 1)
        for row in ("an install with no list-spread and no FlowSchemas", "an install with no list-spread"):
            with scheduler(api), fleet(nodens, work, "0"):
                watch(row, Counter(), all_listed)
            kubectl(work, *install)
            time.sleep(15)  # the API server shares out its seats every 10 s
        before = cpu_seconds(api_pid)
        with fleet(nodens, work, "30s"):
            with scheduler(api):
                watch("an install with list-spread 30s", Counter(), all_listed)
            report("the API server meanwhile", cpu_s=cpu_seconds(api_pid) - before)
            watch("at rest", counts(), lambda _, seconds: seconds >= 100)
            report("the API server, for each event and agent", us=(write_us(work, api_pid, 2) - unwatched) / AGENTS)
            kubectl(work, "create", "secret", "generic", "later")  # as in any live cluster, its store has moved on
            so_far = counts()
            with subprocess.Popen([CONTROL_PLANE, "restart", work]):
                watch("a restart of the API server", so_far, all_listed)


if __name__ == "__main__":
    main()
