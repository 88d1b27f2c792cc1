"""The broker port and the tenant API are two doors to one bus. This needs buslane."""

import os

import tenant_api


def post(path, body):
    return tenant_api.post(os.environ["BUSLANE_API_URL"] + path, os.environ["BUSLANE_TOKEN"], body)


async def test_a_tenant_pulls_what_a_nats_client_published(js, name):
    post("/v1/mq/stream", {"name": name, "subjects": [f"{name}.>"]})
    post(f"/v1/mq/stream/{name}/consumer", {"durable_name": "reader"})

    receipt = await js.publish(f"pub.acme.{name}.new", "Grüße".encode(), headers={"From": "py"})
    assert (receipt.stream, receipt.seq) == (f"t-acme-{name}", 1)

    (message,) = post(f"/v1/mq/stream/{name}/consumer/reader/next", {})["messages"]
    assert (message["subject"], message["data"]) == (f"{name}.new", "Grüße")
    assert message["headers"] == {"From": ["py"]}


async def test_a_nats_client_hears_what_a_tenant_published(nc, name):
    subscription = await nc.subscribe(f"pub.acme.{name}")
    await nc.flush(30)
    post("/v1/pubsub/publish", {"subject": name, "data": "hello"})
    assert (await subscription.next_msg(30)).data == b"hello"
