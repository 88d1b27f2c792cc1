"""Has the released binary leave work half done, and today's finish it. `scripts/upgrade` runs it.

python3 tests/upgrade/check.py RELEASED CURRENT [FLAG...]
"""

import contextlib
import json
import queue
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

HOUR_MS = 3_600_000
calls = queue.Queue()


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        calls.put(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["payload"])
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


class Api:
    def __init__(self, url, token):
        self.url, self.token = url, token

    def __call__(self, method, path, status=200, **body):
        data = json.dumps(body).encode() if method in ("POST", "PUT") else None
        headers = {"Authorization": f"Bearer {self.token}"}
        request = urllib.request.Request(f"{self.url}/{path}", data, headers, method=method)
        try:
            answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        text = answer.read()
        assert answer.status == status, (method, path, answer.status, text)
        return json.loads(text or "null")

    def publish(self, payload, topic="jobs", **fields):
        return self("POST", "publish", topic=topic, payload=payload, **fields)["messageId"]

    def take(self, payload, count=1):
        [message] = self("POST", "consume", topic="jobs", waitMs=30_000)["messages"]
        assert (message["payload"], message["deliveryCount"]) == (payload, count), message
        return message["deliveryToken"]

    def state(self, message_id):
        return self("GET", f"topic/jobs/message/{message_id}")["groups"]["default"]["state"]


@contextlib.contextmanager
def serve(binary, directory, flags, token):
    ports = ["--port", "0", "--ops-port", "0", *(flags or ["--bus-port", "0"])]
    key = ["--signing-key", f"{directory}/signing-key.json"]
    place = key if flags else ["--data-dir", directory]
    command = [binary, "serve", *place, "--allow-target", "127.0.0.1", *ports]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[1].removeprefix("api=")
            yield Api(f"{url}/v1/queue", token)
        finally:
            process.kill()


def fill(api, webhook):
    api("PUT", "topic/jobs/group/default", leaseMs=HOUR_MS)
    ids = {"moved": api.publish("moved", delayMs=50)}
    tokens = {"moved": api.take("moved")}
    for name in ("leased", "nacked", "dead", "discarded"):
        ids[name] = api.publish(name, partitionKey="one")
        tokens[name] = api.take(name)
    api("POST", "nack", deliveryToken=tokens["nacked"], delayMs=HOUR_MS)
    api("POST", "dead-letter", deliveryToken=tokens["dead"], reason="poison")
    api("POST", "dead-letter", deliveryToken=tokens["discarded"], reason="stale")
    ids["delayed"] = api.publish("delayed", delayMs=HOUR_MS)
    api("PUT", "trigger/hook", topic="events", target={"kind": "webhook", "url": webhook})
    api.publish("before", topic="events")
    assert calls.get(timeout=30) == "before"
    while api("GET", "topic/events")["groups"][0]["inFlight"]:
        time.sleep(0.05)
    api.publish("soon", topic="events", delayMs=1500)
    return ids, tokens


def carry_on(api, ids, tokens):
    assert calls.get(timeout=60) == "soon"
    states = {name: api.state(message_id) for name, message_id in ids.items()}
    expected = {"moved": "delivered", "leased": "delivered", "nacked": "retrying"}
    assert states == {**expected, "dead": "dead", "discarded": "dead", "delayed": "delayed"}, states
    api("PUT", "topic/jobs", ordered=True)
    for name in ("moved", "leased"):
        renewed = api("POST", "extend", deliveryToken=tokens[name])
        api("POST", "ack", deliveryToken=renewed["deliveryToken"])
    assert api("POST", "topic/jobs/group/default/retry") == {"retried": 1}
    api("POST", "ack", deliveryToken=api.take("nacked", 2))
    assert api("POST", "discard", topic="jobs.dlq", reason="stale")["discarded"] == 1
    redriven = api("POST", "redrive", topic="jobs.dlq", messageIds=[ids["dead"]])
    assert redriven == {"moved": 1, "remaining": 0}
    first = api.take("dead")
    api.publish("behind", partitionKey="one")
    assert api("POST", "consume", topic="jobs")["messages"] == []
    api("POST", "ack", deliveryToken=first)
    api("POST", "ack", deliveryToken=api.take("behind"))
    api("DELETE", f"topic/jobs/message/{ids['delayed']}", 204)
    assert api("GET", "topic/jobs")["delayed"] == 0
    api("PUT", "topic/filtered/group/default", filter={"headers": {"type": ["a"]}})
    api.publish("new", topic="plain")


def go_back(api):
    for topic in ("jobs", "jobs.dlq", "filtered"):
        api("POST", "consume", 503, topic=topic)
        api("POST", "publish", 503, topic=topic, payload=1)
    assert api("POST", "consume", topic="plain")["messages"][0]["payload"] == "new"


def main(released, current, *flags):
    webhook = HTTPServer(("127.0.0.1", 0), Webhook)
    threading.Thread(target=webhook.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as directory:
        mint = [released, "token", "--org", "acme", "--data-dir", directory]
        token = subprocess.check_output(mint, text=True).strip()
        with serve(released, directory, flags, token) as api:
            left = fill(api, f"http://127.0.0.1:{webhook.server_port}/")
        with serve(current, directory, flags, token) as api:
            carry_on(api, *left)
        with serve(released, directory, flags, token) as api:
            go_back(api)
    print("==> the upgrade works on", "nats-server" if flags else "the store")


if __name__ == "__main__":
    main(*sys.argv[1:])
