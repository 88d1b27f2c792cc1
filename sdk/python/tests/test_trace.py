"""Trace context through a publish and a worker, and request ids on errors."""

import asyncio
import pickle
import threading

import httpx
import pytest
from buslane import AsyncClient, Client, NotFoundError, Outgoing, Reject
from harness import PATIENCE, settled

STATE = "vendor=1,other=2"


def parent(number):
    return f"00-{number:032x}-00f067aa0ba902b7-01"


def context(message):
    return message.traceparent, message.tracestate


async def contexts(bus, topic):
    return {one.payload: context(one) for one in (await bus.queue.read(topic)).messages}


async def test_a_delivery_has_the_context_of_its_publish(bus):
    await bus.queue.publish("t", 1, traceparent=parent(1), tracestate=STATE)
    await bus.queue.publish_batch("t", [Outgoing(2), Outgoing(3)], traceparent=parent(2))
    await bus.queue.publish("t", 4)
    assert [context(one) for one in await bus.queue.consume("t", max_messages=4)] == [
        (parent(1), STATE),
        (parent(2), None),
        (parent(2), None),
        (None, None),
    ]


async def test_a_malformed_context_does_not_fail_a_publish(bus):
    await bus.queue.publish("t", 1, traceparent="é\n", tracestate=STATE)
    await bus.queue.publish("t", 2, traceparent=parent(2), tracestate="é\n")
    assert await contexts(bus, "t") == {1: (None, None), 2: (parent(2), None)}


JOBS = {"ack": (parent(1), STATE), "dead-letter": (parent(2), None), "nack": (None, None)}


def end(delivery):
    """Settles in the way that the payload names."""
    if delivery.payload == "dead-letter":
        raise Reject("no")
    if delivery.payload == "nack":
        raise ValueError("no")


def work_blocking(url, token, note, stop):
    together = threading.Barrier(len(JOBS), timeout=PATIENCE)

    def handle(delivery):
        together.wait()
        bus.queue.publish("inherited", delivery.payload)
        bus.queue.publish("given", delivery.payload, traceparent=parent(9))
        end(delivery)

    with httpx.Client(event_hooks={"request": [note]}) as http:
        bus = Client(url, token, http=http)
        bus.queue.work("t", handle, len(JOBS), stop=stop)


def work_async(url, token, note, stop):
    async def main():
        together = asyncio.Barrier(len(JOBS))

        async def handle(delivery):
            await together.wait()
            await bus.queue.publish("inherited", delivery.payload)
            await bus.queue.publish("given", delivery.payload, traceparent=parent(9))
            end(delivery)

        async def hook(request):
            note(request)

        async with httpx.AsyncClient(event_hooks={"request": [hook]}) as http:
            bus = AsyncClient(url, token, http=http)
            await bus.queue.work("t", handle, len(JOBS), stop=stop)

    asyncio.run(main())


@pytest.mark.parametrize("work", [work_blocking, work_async])
async def test_concurrent_handlers_each_continue_their_own_trace(server, token, async_bus, work):
    await async_bus.queue.put_group("t", "default", max_deliveries=1)
    for job, (traceparent, tracestate) in JOBS.items():
        await async_bus.queue.publish("t", job, traceparent=traceparent, tracestate=tracestate)
    sent, stop = {}, threading.Event()

    def note(request):
        headers = request.headers.get("traceparent"), request.headers.get("tracestate")
        sent.setdefault(request.url.path.removeprefix("/v1/queue/"), set()).add(headers)

    working = asyncio.create_task(asyncio.to_thread(work, server.url, token, note, stop))
    try:
        await settled(async_bus, "t")
    finally:
        stop.set()
        await working

    assert await contexts(async_bus, "inherited") == JOBS
    assert await contexts(async_bus, "given") == dict.fromkeys(JOBS, (parent(9), None))
    assert {verb: sent[verb] for verb in JOBS} == {verb: {JOBS[verb]} for verb in JOBS}
    assert sent["consume"] == {(None, None)}


def test_an_error_has_the_request_id_of_its_answer(server, token):
    ids = []
    hooks = {"response": [lambda response: ids.append(response.headers["X-Request-Id"])]}
    with httpx.Client(event_hooks=hooks) as http:
        queue = Client(server.url, token, http=http).queue
        with pytest.raises(NotFoundError) as refused:
            queue.get_topic("absent")
        with pytest.raises(NotFoundError) as unopened, queue.stream("absent"):
            pass
        (entry,) = queue.ack_batch(["forged"])
    assert [error.request_id for error in (refused.value, unopened.value, entry)] == ids
    assert pickle.loads(pickle.dumps(refused.value)).request_id == ids[0]
