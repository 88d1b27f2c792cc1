"""A Celery app whose broker is buslane's SQS endpoint. examples/README.md says how to run it."""

from __future__ import annotations

import os
import sys
import time

from celery import Celery, Task
from celery.utils.log import get_task_logger

# The URL is sqs://ACCESS_KEY_ID:SECRET_ACCESS_KEY@HOST:PORT.
app = Celery("orders", broker=os.environ["CELERY_BROKER_URL"])
app.conf.update(
    # A dead worker's tasks return after the timeout. Keep it above any countdown and running time.
    broker_transport_options={"region": "us-east-1", "visibility_timeout": 60},
    # Delete a task once it has run, and not when it starts.
    task_acks_late=True,
    # Wait for the broker while it restarts, so that no retry or follow-up task is lost.
    task_publish_retry_policy={"max_retries": None, "interval_max": 1},
    # Remote control needs fan-out, which SQS lacks.
    worker_enable_remote_control=False,
)
log = get_task_logger(__name__)


@app.task(name="charge", bind=True, max_retries=3)
def charge(self: Task[[int], None], order: int) -> None:
    time.sleep(0.2)  # Stands for a call to a bank, which declines every third order at first.
    if order % 3 == 0 and self.request.retries == 0:
        log.info("Order %d was declined", order)
        raise self.retry(countdown=1)
    log.info("Order %d is paid", order)
    send_receipt.apply_async((order,), countdown=2)


@app.task(name="send_receipt")
def send_receipt(order: int) -> None:
    log.info("Order %d has its receipt", order)


if __name__ == "__main__":
    for number in range(1, int(sys.argv[1]) + 1):
        charge.delay(number)
