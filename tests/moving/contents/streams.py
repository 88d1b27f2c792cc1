"""The streams and buckets of /v1/mq and /v1/kv."""

from contents import is_live, without


def fill(tenant, random, outside):
    def stream(name, count, **settings):
        tenant.post("mq/stream", name=name, subjects=[f"{name}.>"], **settings)
        for number in range(count):
            subject, headers = f"{name}.{random.choice('abc')}", {"n": str(number), "z": "y"}
            tenant.post("pubsub/publish", subject=subject, data=str(number), headers=headers)

    stream("with-limits", 12, max_msgs=8, max_bytes=1 << 20, max_age="7d", max_msg_size=4096)
    for sequence in (7, 8, 12):
        tenant.call("DELETE", f"mq/stream/with-limits/message/{sequence}")
    tenant.post("mq/stream/with-limits/consumer", durable_name="reader", description="a reader")
    assert pull(tenant, "with-limits", "reader", 1) == [5]
    stream("work", 6, retention="workqueue")
    tenant.post("mq/stream/work/consumer", durable_name="worker")
    assert pull(tenant, "work", "worker", 2) == [1, 2]
    stream("interest", 0, retention="interest")
    for name in ("fast", "slow"):
        tenant.post("mq/stream/interest/consumer", durable_name=name)
    for _ in range(3):
        tenant.post("pubsub/publish", subject="interest.a")
    assert pull(tenant, "interest", "fast", 2) == [1, 2]
    stream("purged", 4)
    tenant.post("mq/stream/purged/consumer", durable_name="behind")
    tenant.post("mq/stream/purged/purge")
    stream("empty", 0)

    tenant.post("kv/app-settings", history=3, ttl=86_400, maxValue=1000)
    for number in range(12):
        tenant.put(f"kv/app-settings/{random.choice(['a', 'b.c', 'd%2Fe'])}", value=str(number))
    tenant.put("kv/app-settings/gone", value="soon")
    tenant.call("DELETE", "kv/app-settings/gone")
    tenant.post("kv/unused")
    return tenant.put("kv/app-settings/theme", value="dark")["revision"]


def pull(tenant, stream, consumer, count):
    """Acknowledges this many messages, and returns their sequences."""
    sequences = []
    while len(sequences) < count:
        path = f"mq/stream/{stream}/consumer/{consumer}/next"
        sequences += [
            it["sequence"] for it in tenant.post(path, batch=count - len(sequences))["messages"]
        ]
    return sequences


def snapshot(tenant):
    seen = {}
    for stream in tenant.get("mq/stream")["streams"]:
        path = f"mq/stream/{stream['name']}"
        # The time of a message that is gone is not kept, and sizes count the physical names.
        seen[path] = {
            "config": without(stream["config"], "num_replicas"),
            "state": without(stream["state"], "bytes", "first_ts", "last_ts"),
            **tenant.get(f"{path}/message?next_by_subject=%3E&seq=1&limit=1000"),
            "consumers": {
                consumer["name"]: without(consumer, "created")
                for consumer in tenant.get(f"{path}/consumer")["consumers"]
            },
        }
    for bucket in tenant.get("kv")["buckets"]:
        if not is_live(bucket["bucket"]):
            path = f"kv/{bucket['bucket']}"
            keys = [key.replace("/", "%2F") for key in tenant.get(path)["keys"]]
            histories = {key: tenant.get(f"{path}/{key}/history") for key in keys}
            seen[path] = without(bucket, "bytes") | {"keys": histories}
    return seen


def use(tenant, revision, move):
    last = {"with-limits": 12, "work": 6, "purged": 4, "empty": 0, "interest": 3}
    for name, sequence in last.items():
        receipt = tenant.post("pubsub/publish", subject=f"{name}.new", data="new")
        assert (receipt["stream"], receipt["seq"]) == (name, sequence + 1)
    for stream, consumer, expected in [
        ("with-limits", "reader", [6, 9, 10, 11, 13]),
        ("work", "worker", [3, 4, 5, 6, 7]),
        ("interest", "fast", [3, 4]),
        ("interest", "slow", [1, 2, 3, 4]),
        ("purged", "behind", [5]),
    ]:
        assert pull(tenant, stream, consumer, len(expected)) == expected, (stream, consumer)

    history = tenant.get("kv/app-settings/gone/history")["data"]
    assert [entry["revision"] for entry in history] == [revision - 2, revision - 1]
    assert tenant.status("kv/app-settings/gone") == 404
    stale = {"value": "lost", "revision": revision - 1}
    assert tenant.request("PUT", "kv/app-settings/theme", stale)[0] == 412
    written = tenant.put("kv/app-settings/theme", value="light", revision=revision)
    assert written == {"revision": revision + 1}
    assert tenant.put("kv/unused/first", value="1") == {"revision": 1}
