"""A reverse proxy on loopback, which a test can make answer by itself or lose its connections."""

import http.client
import json
import socket
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit


@dataclass
class Request:
    # The last segment of the path, such as "ack".
    verb: str
    body: Any
    token: str
    # Of the answer, once there is one.
    status: int | None = None


@dataclass(frozen=True)
class Answer:
    status: int
    content_type: str
    body: bytes


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream: str) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream = urlsplit(upstream).netloc
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        # Gives the proxy's own answer, or None to pass the request on. It may block.
        self.intercept: Callable[[Request], Answer | None] = lambda _request: None
        self.connections: set[socket.socket] = set()
        self.silenced: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def seen(self, verb: str) -> list[Request]:
        return [request for request in self.requests if request.verb == verb]

    def cut(self) -> None:
        """Closes every connection."""
        for connection in self.connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def silence(self) -> None:
        """Leaves every connection open, and never again answers a request on it."""
        self.silenced |= self.connections.copy()


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(OSError, http.client.HTTPException):
            super().handle()
        self.server.connections.discard(self.connection)

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.connection in self.server.silenced:
            self.rfile.read()
            return
        verb = urlsplit(self.path).path.rpartition("/")[2]
        token = self.headers["Authorization"].removeprefix("Bearer ")
        request = Request(verb, json.loads(body or "null"), token)
        self.server.requests.append(request)
        if answer := self.server.intercept(request):
            self.send_head(answer.status, answer.content_type, str(len(answer.body)))
            self.wfile.write(answer.body)
            request.status = answer.status
            return
        with closing(http.client.HTTPConnection(self.server.upstream)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            real = upstream.getresponse()
            request.status = real.status
            kind, length = real.getheader("Content-Type", ""), real.getheader("Content-Length")
            self.send_head(real.status, kind, length)
            while chunk := real.read1():
                self.wfile.write(chunk)

    do_GET = do_POST = do_PUT = do_DELETE = relay

    def send_head(self, status: int, content_type: str, length: str | None) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        if length is None:
            self.send_header("Connection", "close")
        else:
            self.send_header("Content-Length", length)
        self.end_headers()

    def log_message(self, *_arguments: object) -> None:
        pass
