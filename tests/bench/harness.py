"""What the benchmarks beside speed.py and scale.py share."""

import argparse
import ctypes
import json
import os
import re
import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from speed import build, cpu_seconds, offer, write, write_queries

PORT, ADMIN = 15430, 15431
CLUSTER_NAME = "service-1.ns-0.svc.cluster.local"


def arguments(description: str | None, rounds: int = 0, servers: str = "", timed: bool = False) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodens", default=str(Path("target/release/nodens").resolve()))
    if rounds:
        parser.add_argument("--rounds", type=int, default=rounds)
    if timed:
        parser.add_argument("--seconds", type=int)
    if servers:
        parser.add_argument("--coredns", default="coredns")
        parser.add_argument("--servers", default=servers)
    return parser.parse_args()


def serve(nodens: str, work: Path, *flags: str, port: int = PORT, admin: int = ADMIN) -> list[str]:
    return [nodens, "serve", "--listen", f"127.0.0.1:{port}", "--admin", f"127.0.0.1:{admin}",
            "--socket", str(work / f"{port}.sock"), *flags]


def listing(work: Path, items: Iterable[object]) -> str:
    with (work / "cluster.json").open("w") as file:
        file.write('{"kind": "List", "items": [null')
        file.writelines(",\n" + json.dumps(item) for item in items)
        file.write("]}")
    return file.name


def questions(work: Path, stem: str, names: Iterable[str]) -> str:
    return write(work / f"{stem}.txt", "".join(f"{name} A\n" for name in names))


def busy_us(work: Path, port: int, pid: int, names: Iterable[str]) -> float:
    """CPU for each answer, under speed.py's busy load."""
    if not (work / "load").exists():
        build(work, "load")
    write_queries(work / "names.bin", ((name, "A") for name in names))
    before = cpu_seconds(pid)
    answered = offer(port, work / "names", "busy", 1)
    return (cpu_seconds(pid) - before) / answered * 1e6


def scrape(admin: int) -> str:
    return build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{admin}/metrics").read().decode()


def total(scraped: str, name: str, label: str = "") -> float:
    lines = re.findall(rf"^nodens_{name}\b.*", scraped, re.MULTILINE)
    return sum(float(line.rsplit(" ", 1)[1]) for line in lines if label in line)


def metric(name: str, label: str = "", admin: int = ADMIN) -> float:
    return total(scrape(admin), name, label)


def enter_network_namespace() -> None:
    clone_newnet = 0x40000000
    if ctypes.CDLL(None).unshare(clone_newnet):
        raise SystemExit("it needs root, to make a network namespace")
    subprocess.check_call(["ip", "link", "set", "lo", "up"])


def processes(pid: int) -> list[int]:
    """The process, and its server if it is a supervisor."""
    return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]


def wakeups(pid: int) -> int:
    """How often its threads have gone to sleep."""
    threads = "".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))
    return sum(map(int, re.findall(r"\nvoluntary_ctxt_switches:\s+(\d+)", threads)))


def wait_until(done: Callable[[], bool], seconds: float = 180) -> None:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            raise SystemExit(f"it has not happened in {seconds} s")
        time.sleep(0.5)


class Dnsperf:
    """dnsperf, running in the background."""

    def __init__(self, file: str, rate: int, seconds: float, *flags: str, port: int = PORT) -> None:
        command = ["dnsperf", "-s", "127.0.0.1", "-p", str(port), "-d", file, "-Q", str(rate), "-l", str(seconds), *flags]
        self.output = Path(f"{file}.{id(self)}.out")
        with self.output.open("w") as output:
            self.process = subprocess.Popen(["taskset", "-c", "1", *command], stdout=output)

    def stop(self) -> None:
        self.process.send_signal(signal.SIGINT)

    def text(self) -> str:
        if self.process.wait():
            raise SystemExit(f"dnsperf failed: {self.output.read_text()[-500:]}")
        return self.output.read_text()

    def counts(self) -> tuple[int, int]:
        """Queries sent, and those answered with NOERROR."""
        text = self.text()
        return int(re.findall(r"Queries sent: +(\d+)", text)[0]), sum(map(int, re.findall(r"NOERROR (\d+) \(", text)))

    def latencies_ms(self) -> list[float]:
        """Sorted. It needs the flag -v."""
        return sorted(float(seconds) * 1e3 for seconds in re.findall(r"^> NOERROR .* (\S+)$", self.text(), re.MULTILINE))


@contextmanager
def memory_group(megabytes: int) -> Iterator[Path]:
    """A cgroup beneath the one that this process is in. It needs root."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" in groups:  # v1 counts sockets apart, and only once they have a limit
        parent, limits = Path("/sys/fs/cgroup/memory" + groups["memory"]), ["memory.limit_in_bytes", "memory.kmem.tcp.limit_in_bytes"]
        group = parent / f"nodens-bench-{os.getpid()}"
    else:  # v2 gives no controller to the children of a group that has processes
        parent, limits = Path("/sys/fs/cgroup" + groups[""]), ["memory.max"]
        group = Path(f"/sys/fs/cgroup/nodens-bench-{os.getpid()}")
    group.mkdir()
    try:
        for limit in limits:
            (group / limit).write_text(str(megabytes << 20))
        yield group
    finally:
        for left in (group / "cgroup.procs").read_text().split():
            (parent / "cgroup.procs").write_text(left)
        group.rmdir()


def peak_mb(group: Path) -> float:
    """With sockets. In v1 it is the sum of two peaks, which need not have come together."""
    files = ["memory.peak"] if (group / "memory.max").exists() else ["memory.max_usage_in_bytes", "memory.kmem.tcp.max_usage_in_bytes"]
    return sum(int((group / file).read_text()) for file in files) / 2**20


@contextmanager
def memory_cap(pid: int, megabytes: int) -> Iterator[None]:
    """For a process that is running. The sockets that it has already are not counted."""
    with memory_group(megabytes) as group:
        (group / "cgroup.procs").write_text(str(pid))
        yield


def report(measure: str, **figures: object) -> None:
    rounded = {key: round(value, 2) if isinstance(value, float) else value for key, value in figures.items()}
    print(json.dumps({"measure": measure, **rounded}), flush=True)


class Samples:
    """Repeated measurements, reported as medians."""

    def __init__(self) -> None:
        self.rows: dict[str, dict[str, list[float]]] = {}

    def add(self, row: str, figures: dict[str, float]) -> None:
        for key, value in figures.items():
            self.rows.setdefault(row, {}).setdefault(key, []).append(value)

    def report(self) -> None:
        for row, figures in self.rows.items():
            report(row, **{key: statistics.median(values) for key, values in figures.items()})
        self.rows.clear()
