"""Topics, with groups whose messages are in every state."""

import base64

from tenant import HOUR_MS
from waiting import until

from contents import is_live, without

JOBS = 30
FATES = ["acked", "acked", "leased", "nacked", "dead"]
BULK_BYTES = 400_000


def fill(tenant, random, outside):
    tenant.put("queue/topic/jobs", dedupWindowMs=24 * HOUR_MS, maxBytes=1 << 30)
    for group in ("workers", "audit", "idle"):
        tenant.put(f"queue/topic/jobs/group/{group}", leaseMs=HOUR_MS, maxDeliveries=7)
    tenant.put("queue/topic/jobs/group/eu", filter={"headers": {"region": ["eu*"]}})
    jobs = [
        {
            "payload": f"{tenant.org} {number}",
            "headers": {"region": random.choice(["eu-west", "us"]), "b": "2", "a": "1"},
            "dedupId": f"job-{number}",
        }
        for number in range(JOBS)
    ]
    facts = {"jobs": jobs, "ids": tenant.publish_batch("jobs", jobs)}
    facts["groups"] = {group: work(tenant, group, random) for group in ("workers", "audit")}
    tenant.put("queue/topic/jobs/group/late", startAt="new")
    facts["late"] = tenant.publish("jobs", "in a day", delayMs=24 * HOUR_MS)["messageId"]

    tenant.put("queue/topic/orders", ordered=True)
    tenant.put("queue/topic/orders/group/default", leaseMs=HOUR_MS)
    steps = [{"payload": f"{key}{step}", "partitionKey": key} for step in range(3) for key in "abc"]
    tenant.publish_batch("orders", steps)
    first = {message["payload"]: message for message in tenant.lease("orders", "default", 3)}
    tenant.ack([first["a0"]])
    [second] = tenant.lease("orders", "default", 1)
    for message in (second, first["b0"], first["c0"]):
        tenant.settle("nack", message, delayMs=HOUR_MS)

    # These bytes do not compress, so any copy takes several chunks.
    blobs = [base64.b64encode(random.randbytes(BULK_BYTES // 20)).decode() for _ in range(20)]
    ids = tenant.publish_batch("bulk.v2", [{"payload": it, "encoding": "base64"} for it in blobs])
    for message_id in (ids[0], ids[7], ids[-1]):
        tenant.call("DELETE", f"queue/topic/bulk.v2/message/{message_id}")
    tenant.put("queue/topic/empty/group/default")
    tenant.put("queue/topic/live-memory", storage="memory")
    tenant.put("queue/topic/live-memory/group/default", maxDeliveries=3)
    return facts


def work(tenant, group, random):
    """Gives most jobs one to three deliveries and a fate. Returns the last deliveries by fate."""
    held = tenant.lease("jobs", group, JOBS - 10)
    untouched = [message["payload"] for message in tenant.read("jobs")[len(held) :]]
    for _ in range(2):
        random.shuffle(held)
        for message in held[:8]:
            tenant.settle("nack", message, reason="try again")
        # Redeliveries go first.
        held[:8] = tenant.lease("jobs", group, 8)
    assert not set(untouched) & {message["payload"] for message in held}
    random.shuffle(held)
    fates = {fate: [] for fate in FATES}
    for number, message in enumerate(held):
        fates[FATES[number % len(FATES)]].append(message)
    tenant.ack(fates["acked"])
    for message in fates["nacked"]:
        tenant.settle("nack", message, delayMs=HOUR_MS, reason="not yet")
    for message in fates["dead"]:
        tenant.settle("dead-letter", message, reason=f"poison for {group}")
    return fates | {"untouched": untouched}


def snapshot(tenant):
    seen = {}
    for topic in tenant.get("queue/topic?limit=1000")["topics"]:
        if is_live(name := topic["name"]):
            continue
        path = f"queue/topic/{name}"
        # Sizes count the physical names.
        seen[name] = without(tenant.get(path), "bytes", "groups") | {
            "log": tenant.read(name),
            "delayed": tenant.get(f"{path}/message?state=delayed")["messages"],
            "groups": {
                group["name"]: without(group, "oldestAgeMs")
                | tenant.get(f"{path}/group/{group['name']}/failing?limit=1000")
                for group in topic["groups"]
            },
        }
        if name.endswith(".dlq"):
            seen[name]["reasons"] = tenant.get(f"{path}/dead-letters")
    return seen


def use(tenant, facts, move):
    jobs = facts["jobs"]
    again = tenant.publish("jobs", "a repeat", dedupId="job-3")
    assert again == {"messageId": facts["ids"][3], "duplicate": True}
    assert "deliverAt" in tenant.get(f"queue/topic/jobs/message/{facts['late']}")

    for group, fates in facts["groups"].items():
        resume(tenant, group, fates, move)
    tenant.drain("jobs", "idle", [(job["payload"], 1) for job in jobs])
    european = [job["payload"] for job in jobs if job["headers"]["region"] != "us"]
    tenant.drain("jobs", "eu", [(payload, 1) for payload in european])

    dead = {group: fates["dead"] for group, fates in facts["groups"].items()}
    redriven = tenant.post("queue/redrive", topic="jobs.dlq")
    assert redriven == {"moved": sum(map(len, dead.values())), "remaining": 0}
    for group, letters in dead.items():
        back = tenant.drain("jobs", group, [(letter["payload"], 1) for letter in letters])
        assert {it["messageId"] for it in back} == {it["messageId"] for it in letters}
    tenant.drain("jobs", "idle", [])

    last_offset = int(tenant.get("queue/topic/jobs")["lastOffset"])
    new_id = tenant.publish("jobs", "new")["messageId"]
    [new] = tenant.drain("jobs", "late", [("new", 1)])
    assert new_id not in facts["ids"] and int(new["offset"]) > last_offset
    use_order(tenant)
    tenant.publish("live-memory", "new")
    tenant.drain("live-memory", "default", [("new", 1)])


def resume(tenant, group, fates, move):
    path = f"queue/topic/jobs/group/{group}"

    def next_deliveries(messages):
        return [(message["payload"], message["deliveryCount"] + 1) for message in messages]

    # Leases and backoffs still run, so only what was never delivered is ready.
    ready = tenant.lease("jobs", group, len(fates["untouched"]))
    assert [(it["payload"], it["deliveryCount"]) for it in ready] == [
        (payload, 1) for payload in fates["untouched"]
    ]
    assert tenant.consume("jobs", group) == []
    tenant.ack(ready)

    assert tenant.post(f"{path}/retry") == {"retried": len(fates["nacked"])}
    retried = tenant.lease("jobs", group, len(fates["nacked"]))
    assert sorted((it["payload"], it["deliveryCount"]) for it in retried) == sorted(
        next_deliveries(fates["nacked"])
    )
    tenant.ack(retried)

    first, *others = leased = fates["leased"]
    if move.renamed:
        body = {"deliveryToken": first["deliveryToken"]}
        assert tenant.request("POST", "queue/ack", body)[0] == 404
    else:
        tenant.ack([first])
        tenant.settle("nack", others[0])
        leased = others
    # This ends the leases that are left.
    tenant.put(path, leaseMs=1000)
    tenant.drain("jobs", group, next_deliveries(leased))


def use_order(tenant):
    assert tenant.consume("orders") == []
    assert tenant.post("queue/topic/orders/group/default/retry") == {"retried": 3}
    for expected in ({"a1": 2, "b0": 2, "c0": 2}, {"a2": 1, "b1": 1, "c1": 1}, {"b2": 1, "c2": 1}):
        held = tenant.lease("orders", "default", len(expected))
        assert {it["payload"]: it["deliveryCount"] for it in held} == expected
        assert tenant.consume("orders") == []
        tenant.ack(held)
    until("no backlog", lambda: not tenant.get("queue/topic/orders/group/default")["backlog"])
