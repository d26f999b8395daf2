"""A stand-in for the API server, for sizes and event rates that a real one cannot reach on two cores."""

import queue
import threading
import time
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from speed import write
from synthetic import Object

TRIAL = 5  # the seconds of an agent's first watch after a break
MAGIC = b"k8s\0"


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields: tuple[int, bytes | str | int]) -> bytes:
    parts = []
    for tag, value in fields:
        if isinstance(value, int):
            parts += [varint(tag << 3), varint(value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [varint(tag << 3 | 2), varint(len(data)), data]
    return b"".join(parts)


def encode(item: Object) -> bytes:
    """The objects of synthetic.py, with the field numbers of Kubernetes' generated.proto."""
    def ports(tag: int, holder: Object) -> list[tuple[int, bytes]]:
        return [(tag, message((1, port["name"]), (2, "TCP"), (3, port["port"]))) for port in holder["ports"]]

    def endpoint(one: Object) -> bytes:
        pod = one["targetRef"]
        return message((1, one["addresses"][0]), (2, message((1, 1), (2, 1), (3, 0))), (3, one.get("hostname", "")),
                       (4, message((1, "Pod"), (2, pod["namespace"]), (3, pod["name"]), (4, pod["uid"]))),
                       (6, one["nodeName"]), (7, one["zone"]))

    metadata = item["metadata"]
    labels = ((11, message((1, key), (2, value))) for key, value in metadata.get("labels", {}).items())
    head = 1, message((1, metadata["name"]), (3, metadata.get("namespace", "")), (6, "1"), *labels)
    match item["kind"]:
        case "Service":
            return message(head, (2, message(*ports(1, item["spec"]), (3, item["spec"]["clusterIP"]))))
        case "EndpointSlice":
            return message(head, *((2, endpoint(one)) for one in item["endpoints"]), *ports(3, item), (4, "IPv4"))
    return message(head)


def event(kind: str, body: bytes) -> bytes:
    frame = message((1, kind), (2, message((1, MAGIC + message((2, body))))))
    return len(frame).to_bytes(4, "big") + frame


class Feed(ThreadingHTTPServer):
    """Lists what it holds, and sends what it is given down the watch of EndpointSlices."""

    def __init__(self, work: Path, items: Iterable[Object]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.lists: dict[str, bytes] = {}
        self.hold(items)
        self.watches: queue.Queue[Handler] = queue.Queue()
        self.trials: queue.Queue[None] = queue.Queue()
        self.kept_waiting: queue.Queue[None] = queue.Queue()
        self.may_list = threading.Event()
        self.may_list.set()
        self.kubeconfig = write(work / "feed.yaml", (
            "current-context: a\ncontexts: [{name: a, context: {cluster: a}}]\n"
            f"clusters: [{{name: a, cluster: {{server: 'http://127.0.0.1:{self.server_port}'}}}}]\n"))
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def hold(self, items: Iterable[Object]) -> None:
        kinds: dict[str, list[tuple[int, bytes]]] = {}
        for item in items:
            kinds.setdefault(item["kind"].lower() + "s", []).append((2, encode(item)))
        for plural, encoded in kinds.items():
            self.lists[plural] = MAGIC + message((2, message((1, message((2, "1"))), *encoded)))

    def send(self, events: list[bytes], rate: int) -> None:
        watch, start = self.watches.get(timeout=30), time.monotonic()
        for count, one in enumerate(events):
            time.sleep(max(0, start + count / rate - time.monotonic()))
            watch.wfile.write(one)
        self.watches.put(watch)

    def expire(self) -> None:
        """Ends the watch with 410 Gone. The list that follows is held back until `finish_relist`."""
        self.may_list.clear()
        self.watches.get(timeout=30).wfile.write(event("ERROR", message((6, 410))))
        self.kept_waiting.get(timeout=30)

    def finish_relist(self) -> None:
        self.may_list.set()
        self.trials.get(timeout=30)


class Handler(BaseHTTPRequestHandler):
    server: Feed
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        plural = self.path.split("?")[0].rsplit("/", 1)[1]
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        if "watch=true" not in self.path:
            if not self.server.may_list.is_set():
                self.server.kept_waiting.put(None)
                self.server.may_list.wait()
            self.wfile.write(self.server.lists[plural])
            return
        if self.path.endswith(f"timeoutSeconds={TRIAL}"):
            if plural == "endpointslices":
                self.server.trials.put(None)
            time.sleep(TRIAL)
            return
        if plural == "endpointslices":
            self.server.watches.put(self)
        self.rfile.read()  # until the agent hangs up
