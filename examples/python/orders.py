"""An order pipeline that checks its own outcome. It takes a few seconds, and leaves nothing behind.

An ordered topic keeps each order's events in sequence, even when one fails and is retried. A
filtered webhook hears only of shipments, and a schedule asks for a report.

    buslane serve --allow-target 127.0.0.1    # the webhook is on loopback

    pip install ./sdk/python standardwebhooks
    export BUSLANE_TOKEN="$(buslane token --org acme)"
    python examples/python/orders.py
"""

import sys
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import standardwebhooks
from buslane import Client, Delivery, Filter, Reject, Webhook

# Names of its own, so that it can run beside anything else in the org.
RUN = uuid.uuid4().hex[:8]
EVENTS, REPORTS, COURIER = f"orders-{RUN}", f"reports-{RUN}", f"courier-{RUN}"
ORDERS = ["order-1", "order-2", "order-3"]
STEPS = ["created", "paid", "shipped"]
TIMEOUT_SECONDS = 60


@dataclass
class Shop:
    steps: dict[str, list[str]] = field(default_factory=lambda: {order: [] for order in ORDERS})
    retried: set[str] = field(default_factory=set)
    reports: int = 0
    # A set, since a webhook may be called twice for one message.
    courier_heard: set[tuple[str, str]] = field(default_factory=set)
    courier_secret: str = ""

    def handle(self, delivery: Delivery) -> None:
        match delivery.payload:
            case {"order": "order-1", "step": "paid"} if delivery.delivery_count == 1:
                # Until this is retried, "shipped" of this order waits. Other orders go on.
                raise TimeoutError("the bank did not answer (on purpose)")
            case {"order": str(order), "step": str(step)}:
                say(f"{order} {step}")
                self.steps[order].append(step)
                if delivery.delivery_count > 1:
                    self.retried.add(order)
            case {"report": "sales"}:
                say(f"report for {delivery.headers['buslane-scheduled-at']}")
                self.reports += 1
            case _:
                raise Reject("neither an order nor a report")

    def unmet(self) -> list[str]:
        shipments = {(order, "shipped") for order in ORDERS}
        expected = {
            "each order's steps in sequence": all(seen == STEPS for seen in self.steps.values()),
            "a retry of the payment": "order-1" in self.retried,
            "every shipment and nothing else at the webhook": self.courier_heard == shipments,
            "a scheduled report": self.reports > 0,
        }
        return [name for name, holds in expected.items() if not holds]


def say(line: str) -> None:
    """In one write, since several threads speak."""
    sys.stdout.write(line + "\n")


@contextmanager
def courier(shop: Shop) -> Iterator[str]:
    """Serves the webhook, and yields its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                verifier = standardwebhooks.Webhook(shop.courier_secret)
                event = verifier.verify(body, dict(self.headers))["payload"]
            except standardwebhooks.WebhookVerificationError:
                self.send_error(401)
                return
            say(f"courier told: {event['order']} {event['step']}")
            shop.courier_heard.add((event["order"], event["step"]))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_arguments: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def set_up(bus: Client, shop: Shop, cleanup: ExitStack) -> None:
    for topic in (EVENTS, REPORTS):
        bus.queue.put_topic(topic, ordered=topic == EVENTS)
        cleanup.callback(bus.queue.delete_topic, topic)

    target = Webhook(cleanup.enter_context(courier(shop)))
    shipments = Filter({"type": ["order.shipped"]})
    trigger = bus.queue.put_trigger(COURIER, topic=EVENTS, target=target, filter=shipments)
    cleanup.callback(bus.queue.delete_trigger, COURIER)
    shop.courier_secret = trigger.secret or ""

    # A real one would be more like cron="0 6 * * *", timezone="Europe/Berlin".
    bus.queue.put_schedule(REPORTS, cron="@every 2s", topic=REPORTS, payload={"report": "sales"})
    cleanup.callback(bus.queue.delete_schedule, REPORTS)


def run_until_done(bus: Client, shop: Shop) -> None:
    stop, deadline = threading.Event(), time.monotonic() + TIMEOUT_SECONDS
    with ThreadPoolExecutor() as threads:
        # Orders are more urgent than reports.
        worker = threads.submit(bus.queue.work, [EVENTS, REPORTS], shop.handle, 4, stop=stop)
        try:
            while shop.unmet() and not worker.done() and time.monotonic() < deadline:
                time.sleep(0.1)
        finally:
            stop.set()
        worker.result()


def main() -> None:
    shop = Shop()
    with Client() as bus, ExitStack() as cleanup:
        set_up(bus, shop, cleanup)
        for step in STEPS:
            for order in ORDERS:
                event, headers = {"order": order, "step": step}, {"type": f"order.{step}"}
                bus.queue.publish(EVENTS, event, headers=headers, partition_key=order)
        run_until_done(bus, shop)
    if unmet := shop.unmet():
        sys.exit(f"expected {'; '.join(unmet)}")
    say("ok: every order was created, paid and shipped, in that sequence")


if __name__ == "__main__":
    main()
