"""A loopback target for triggers, which keeps their calls."""

import base64
import hmac
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from waiting import until


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.calls.append((self.path, self.headers, body))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


class Webhook(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.calls = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *failure):
        self.shutdown()
        super().__exit__(*failure)

    def new_url(self):
        return f"http://127.0.0.1:{self.server_port}/{uuid.uuid4().hex}"

    def take(self, url, secret):
        """Waits for the next call, checks its signature, and returns its payload and headers."""
        call = until("a call", lambda: next((it for it in self.calls if url.endswith(it[0])), None))
        self.calls.remove(call)
        _, headers, body = call
        key = base64.b64decode(secret.removeprefix("whsec_"))
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        signature = base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
        assert headers["webhook-signature"] == f"v1,{signature}"
        return json.loads(body)["payload"], headers
