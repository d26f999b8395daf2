#!/usr/bin/env python3
"""queries.py SERVER: asks for a cluster name 100 times a second in each of four ways, until standard input ends.

It prints an empty line once it has asked ten times, and goes on for ten more after the input ends. Then it prints,
as JSON, who answered each query of each way. A query is sent once, and is lost unless the right answer comes in 1 s.
"""

import errno
import json
import selectors
import socket
import struct
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

WAYS = (
    "fresh",  # A connected UDP socket for each query, as glibc has.
    "unconnected",  # One unconnected UDP socket, which checks who replies.
    "held",  # One connected UDP socket, opened again only if the kernel aborts it.
    "tcp",  # A connection for each query.
)
AGENT, CLUSTER_DNS, LOST = "nodens", "CoreDNS", "lost"
INTERVAL, PATIENCE, MARGIN = 0.01, 1.0, 10

QUESTION = b"\x0akubernetes\x07default\x03svc\x07cluster\x05local\0" + struct.pack("!HH", 1, 1)
ANSWER = struct.pack("!H", 4) + socket.inet_aton("10.96.0.1")
# An OPT record that asks for the NSID (RFC 5001), which only the agent has.
ASK_NSID = b"\0" + struct.pack("!HHIHHH", 41, 1232, 0, 4, 3, 0)


def query(number: int) -> bytes:
    return struct.pack("!6H", number, 0x0100, 1, 0, 0, 1) + QUESTION + ASK_NSID


@dataclass
class Client:
    way: str
    socket: socket.socket
    # The query that it was opened for.
    number: int


class Load:
    def __init__(self, server: str) -> None:
        self.server = (server, 53)
        self.selector = selectors.DefaultSelector()
        self.sent_at: list[float] = []
        self.answers: dict[str, list[str]] = {way: [] for way in WAYS}
        self.lasting: dict[str, Client] = {}
        self.passing: list[Client] = []

    def open(self, way: str) -> Client:
        kind = socket.SOCK_STREAM if way == "tcp" else socket.SOCK_DGRAM
        client = Client(way, socket.socket(type=kind | socket.SOCK_NONBLOCK), len(self.sent_at) - 1)
        if way != "unconnected":
            client.socket.connect_ex(self.server)
        self.selector.register(client.socket, selectors.EVENT_WRITE if way == "tcp" else selectors.EVENT_READ, client)
        if way in ("unconnected", "held"):
            self.lasting[way] = client
        else:
            self.passing.append(client)
        return client

    def close(self, client: Client) -> None:
        self.selector.unregister(client.socket)
        client.socket.close()
        if self.lasting.pop(client.way, None) is None:
            self.passing.remove(client)

    def fail(self, client: Client, error: OSError) -> None:
        if client.way not in self.lasting or error.errno in (errno.ECONNABORTED, errno.EDESTADDRREQ):
            self.close(client)

    def ask(self) -> None:
        message = query(len(self.sent_at))
        self.sent_at.append(time.monotonic())
        for way in WAYS:
            self.answers[way].append(LOST)
            if way == "tcp":
                self.open(way)
            # A send that reports an earlier error of the socket has sent nothing.
            elif not self.send(way, message):
                self.send(way, message)

    def send(self, way: str, message: bytes) -> bool:
        client = self.lasting.get(way) or self.open(way)
        try:
            if way == "unconnected":
                client.socket.sendto(message, self.server)
            else:
                client.socket.send(message)
        except OSError as error:
            self.fail(client, error)
            return False
        return True

    def receive(self, client: Client) -> None:
        reply, sender = client.socket.recvfrom(4096)
        if client.way == "tcp":
            reply = reply[2:]
        if ANSWER in reply and (client.way != "unconnected" or sender == self.server):
            number = int.from_bytes(reply[:2], "big")
            if time.monotonic() - self.sent_at[number] <= PATIENCE:
                self.answers[client.way][number] = AGENT if b"nodens" in reply else CLUSTER_DNS
        if client.way not in self.lasting:
            self.close(client)

    def serve(self, until: float) -> None:
        """Handles the sockets' events at least once, even if that time has passed."""
        while True:
            for key, events in self.selector.select(until - time.monotonic()):
                client: Client = key.data
                try:
                    if events & selectors.EVENT_WRITE:
                        message = query(client.number)
                        client.socket.send(struct.pack("!H", len(message)) + message)
                        self.selector.modify(client.socket, selectors.EVENT_READ, client)
                    else:
                        with suppress(BlockingIOError):
                            self.receive(client)
                except OSError as error:
                    self.fail(client, error)
            now = time.monotonic()
            while self.passing and now - self.sent_at[self.passing[0].number] > PATIENCE:
                self.close(self.passing[0])
            if now >= until:
                return

    def run(self, count: int) -> None:
        start = time.monotonic()
        for step in range(count):
            self.ask()
            self.serve(until=start + (step + 1) * INTERVAL)

    def finish(self) -> None:
        last = round(PATIENCE / INTERVAL)
        deadline = self.sent_at[-1] + PATIENCE
        while time.monotonic() < deadline and any(LOST in answers[-last:] for answers in self.answers.values()):
            self.serve(until=time.monotonic() + INTERVAL)


def main() -> None:
    load = Load(sys.argv[1])
    end_of_input = selectors.PollSelector()
    end_of_input.register(sys.stdin, selectors.EVENT_READ)
    load.run(MARGIN)
    print(flush=True)
    while not end_of_input.select(0):
        load.run(MARGIN)
    load.run(MARGIN)
    load.finish()
    json.dump(load.answers, sys.stdout)


if __name__ == "__main__":
    main()
