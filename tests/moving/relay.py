"""Stops a command at a chosen point of what it sends, however fast the machine is."""

import select
import socket
import threading
from contextlib import contextmanager, suppress
from signal import SIGKILL
from urllib.parse import urlsplit


class Relay(threading.Thread):
    """Passes on a NATS client's operations, but holds back those that `holds` picks."""

    def __init__(self, bus_url, holds):
        super().__init__()
        self.target, self.holds = urlsplit(bus_url), holds
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"nats://127.0.0.1:{self.listener.getsockname()[1]}"
        self.peers, self.unparsed, self.held = {}, {}, []
        self.released, self.ended = threading.Event(), threading.Event()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.ended.set()
        self.join()
        for connection in (self.listener, *self.peers):
            connection.close()

    def run(self):
        with suppress(ConnectionError):
            while not self.ended.is_set():
                while self.released.is_set() and self.held:
                    server, operation = self.held.pop(0)
                    server.sendall(operation)
                for ready in select.select([self.listener, *self.peers], [], [], 0.05)[0]:
                    if ready is self.listener:
                        self.accept()
                    elif ready in self.peers:
                        self.forward(ready)

    def accept(self):
        client = self.listener.accept()[0]
        server = socket.create_connection((self.target.hostname, self.target.port))
        for connection in (client, server):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.peers |= {client: server, server: client}
        self.unparsed[client] = bytearray()

    def forward(self, source):
        peer, data = self.peers[source], source.recv(1 << 16)
        if not data:
            self.peers.pop(source).close()
            self.peers.pop(peer).close()
        elif source not in self.unparsed:
            peer.sendall(data)
        else:
            self.unparsed[source] += data
            while operation := take_operation(self.unparsed[source]):
                if not self.released.is_set() and self.holds(operation):
                    self.held.append((peer, operation))
                else:
                    peer.sendall(operation)


def take_operation(buffer):
    """Removes and returns the first operation, if all of it is there."""
    if b"\r\n" not in buffer:
        return None
    end = buffer.index(b"\r\n") + 2
    if buffer.startswith((b"PUB ", b"HPUB ")):
        end += int(buffer[:end].split()[-1]) + 2
    if len(buffer) < end:
        return None
    operation = bytes(buffer[:end])
    del buffer[:end]
    return operation


@contextmanager
def held_up(holds, bus_url, deployment, *words):
    """Yields a command that waits for an operation that is held back, and the way to release it."""
    with (
        Relay(bus_url, holds) as relay,
        deployment.spawn(*words, "--bus-url", relay.url) as command,
    ):
        command.until("the operation to hold back", lambda: relay.held)
        yield command, relay.released.set


def kill_when(is_far_enough, bus_url, deployment, *words):
    """Kills a command, of which the bus gets nothing more once `is_far_enough(sent)` holds."""
    sent = bytearray()

    def holds(operation):
        sent.extend(operation)
        return is_far_enough(sent)

    with held_up(holds, bus_url, deployment, *words) as (command, _):
        assert command.kill() == -SIGKILL
