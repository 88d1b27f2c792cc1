"""Kills a command at a chosen point of what it sends, however fast the machine is."""

import select
import socket
import threading
from contextlib import suppress
from signal import SIGKILL
from urllib.parse import urlsplit


def kill_when(is_far_enough, bus_url, deployment, *words):
    """Runs a command through a relay, which passes nothing on once `is_far_enough(sent)` holds."""
    target, reached, ended = urlsplit(bus_url), threading.Event(), threading.Event()

    def relay(listener):
        peers, clients, sent = {}, set(), bytearray()
        with suppress(ConnectionError):
            while not ended.is_set() and not reached.is_set():
                for ready in select.select([listener, *peers], [], [], 0.05)[0]:
                    if ready is listener:
                        client = listener.accept()[0]
                        server = socket.create_connection((target.hostname, target.port))
                        peers |= {client: server, server: client}
                        clients.add(client)
                    elif ready not in peers:
                        continue
                    elif not (data := ready.recv(16384)):
                        peers.pop(peers[ready]).close()
                        peers.pop(ready).close()
                    elif ready in clients and is_far_enough(sent := sent + data):
                        reached.set()
                        break
                    else:
                        peers[ready].sendall(data)
        ended.wait()
        for peer in peers:
            peer.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=relay, args=[listener])
        thread.start()
        url = f"nats://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with deployment.spawn(*words, "--bus-url", url) as command:
                command.until("the point of the kill", reached.is_set)
                assert command.kill() == -SIGKILL
        finally:
            ended.set()
            thread.join()
