"""A topic that receives from another NATS server."""

from servers import with_jetstream
from waiting import until

TOPIC = "inbound"


def configuration(broker):
    return f'[backends.legacy]\nkind = "nats"\nurl = "{broker.url}"\norgs = ["*"]\n'


def fill(tenant, random, outside):
    tenant.put(f"queue/topic/{TOPIC}", binding={"backend": "legacy", "direction": "in"})
    tenant.put(f"queue/topic/{TOPIC}/group/default")
    send(tenant, outside.broker, "before")
    until("a message from outside", lambda: tenant.read(TOPIC))


def use(tenant, facts, move):
    send(tenant, move.outside.broker, "after")
    tenant.drain(TOPIC, "default", [("before", 1), ("after", 1)])
    # Later copies of the org share the outside consumer, and must not find this message there.
    until("the outside broker to be told", lambda: is_settled(tenant, move.outside.broker))


def await_active(tenant):
    def is_active():
        return tenant.get(f"queue/topic/{TOPIC}")["binding"]["state"] == "active"

    until("the binding to be active", is_active)


def subject(tenant):
    return f"buslane-{tenant.org.replace('-', '_h')}-{TOPIC}"


def send(tenant, broker, text):
    await_active(tenant)
    with_jetstream(broker.url, lambda it: it.publish(subject(tenant), f'"{text}"'.encode()))


def is_settled(tenant, broker):
    async def read(jetstream):
        stream = await jetstream.find_stream_name_by_subject(subject(tenant))
        [consumer] = await jetstream.consumers_info(stream)
        return consumer.num_pending == consumer.num_ack_pending == 0

    return with_jetstream(broker.url, read)
