"""For faults.py: a pod that does every ill deed at once, the Services it needs, and the upstream it shares."""

import itertools
import os
import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from ipaddress import IPv4Address

from harness import ADMIN, PORT
from synthetic import Object

# It has two addresses, as in a dual-stack cluster. With one, its unread connections would stall those that it reads.
POD, POD_TOO = ("127.0.1.66", 0), ("127.0.1.67", 0)
A, PTR, SRV = 1, 12, 33
BIG, PORTS = "big.ns-0.svc.cluster.local", "ports.ns-0.svc.cluster.local"
FIRST_ENDPOINT = IPv4Address("10.64.0.1")


def headless(name: str, endpoints: int, port_count: int) -> Iterator[Object]:
    ports = [{"name": f"p{n}", "port": 1000 + n} for n in range(port_count)]
    yield {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": "ns-0"},
           "spec": {"clusterIP": "None", "ports": ports}}
    for first in range(0, endpoints, 100):
        yield {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4", "ports": ports,
               "metadata": {"name": f"{name}-{first}", "namespace": "ns-0", "labels": {"kubernetes.io/service-name": name}},
               "endpoints": [{"addresses": [str(FIRST_ENDPOINT + n)], "targetRef": {"kind": "Pod", "name": f"{name}-{n}"}}
                             for n in range(first, min(first + 100, endpoints))]}


def costly_objects() -> Iterator[Object]:
    """5,000 endpoints, 100 ports, and 200 Services that a PTR of the first addresses leads to."""
    yield from headless("big", 5000, 1)
    yield from headless("ports", 1000, 100)
    for n in range(200):
        yield from headless(f"same-pods-{n}", 100, 1)


def upstream(port: int) -> None:
    """Silent on reverse names and on those under hung, SERVFAIL under failing, and else an address."""
    os.sched_setaffinity(0, {1})
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        server.bind(("127.0.0.1", port))
        while True:
            packet, peer = server.recvfrom(512)
            question = packet[12:packet.index(0, 12) + 5]
            if b"\x04hung" in question.lower() or b"\x04arpa" in question.lower():
                continue
            rcode = 2 if b"\x07failing" in question.lower() else 0
            found = not rcode and question.endswith(b"\0\1\0\1")
            record = b"\xc0\x0c" + struct.pack(">HHIH4B", A, 1, 3600, 4, 192, 0, 2, 1) if found else b""
            server.sendto(packet[:2] + struct.pack(">5H", 0x8180 | rcode, 1, found, 0, 0) + question + record, peer)


def query(name: str, qtype: int) -> bytes:
    """It offers 8,192 bytes."""
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack(">6H", 0, 0x100, 1, 0, 0, 1) + labels + struct.pack(">BHHBHHIH", 0, qtype, 1, 0, 41, 8192, 0, 0)


def costly_queries() -> list[bytes]:
    return [query(BIG, A), query(BIG, SRV), query(PORTS, SRV), query(FIRST_ENDPOINT.reverse_pointer, PTR)]


def pipeline(count: int) -> bytes:
    return b"".join(len(one).to_bytes(2, "big") + one for one in costly_queries()) * (count // 4)


def connect(stack: ExitStack, source: tuple[str, int], port: int, count: int, first_bytes: bytes) -> list[socket.socket]:
    connections = []
    for _ in range(count):
        with suppress(OSError):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), 2, source))
            connection.sendall(first_bytes)
            connections.append(connection)
    return connections


def hold(port: int, count: int, first_bytes: bytes, seconds: float) -> None:
    """Connections that are never read, made anew again and again."""
    while True:
        with ExitStack() as stack:
            connect(stack, POD_TOO, port, count, first_bytes)
            time.sleep(seconds)


def read_large_answers() -> None:
    buffer = bytearray(1 << 20)
    while True:
        with ExitStack() as stack:
            connections = {one.fileno(): one for one in connect(stack, POD, PORT, 100, pipeline(200))}
            poll = stack.enter_context(select.epoll())
            for descriptor in connections:
                poll.register(descriptor, select.EPOLLIN)
            end = time.monotonic() + 10
            while time.monotonic() < end:
                for descriptor, _ in poll.poll(1):
                    with suppress(OSError):
                        if connections[descriptor].recv_into(buffer):
                            continue
                    poll.unregister(descriptor)


def flood(rate: int, packet: Callable[[int], bytes]) -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
        client.bind(POD)
        start = time.monotonic()
        for n in itertools.count():
            if n % 100 == 0:
                time.sleep(max(0, start + n / rate - time.monotonic()))
            client.sendto(packet(n), ("127.0.0.1", PORT))


def fail(failure: threading.ExceptHookArgs) -> None:
    print(f"the hostile pod failed: {failure.exc_value!r}", flush=True)
    os._exit(1)


def pod() -> None:
    """Runs until it is killed, or fails if a deed does."""
    os.sched_setaffinity(0, {1})
    os.nice(10)  # The neighbour's dnsperf has this core too, and must not measure its own wait for it.
    threading.excepthook = fail
    costly, repeated = costly_queries(), query("one.hung.test", A)
    deeds: list[Callable[[], None]] = [
        read_large_answers,
        lambda: hold(PORT, 100, pipeline(200), 12),
        lambda: hold(PORT, 300, b"", 9),
        lambda: hold(ADMIN, 200, b"", 4),
        lambda: flood(8000, lambda n: costly[n % len(costly)]),
        lambda: flood(1000, lambda n: query(f"{n}.hung.test", A)),
        lambda: flood(1000, lambda n: query((IPv4Address("10.32.0.0") + n).reverse_pointer, PTR)),
        lambda: flood(1000, lambda _: repeated),
        lambda: flood(2000, lambda n: query(f"{n}.failing.test", A)),
    ]
    for deed in deeds:
        threading.Thread(target=deed).start()
