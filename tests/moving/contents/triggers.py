"""Triggers with secrets: one at work, and a paused one with a backlog."""

from waiting import until


def fill(tenant, random, outside):
    facts = {}
    for name in ("active", "paused"):
        url = outside.webhook.new_url()
        target = {"kind": "webhook", "url": url, "headers": {"X-Key": f"{name} key"}}
        settings = {"topic": f"for-{name}", "target": target, "paused": name == "paused"}
        facts[name] = url, tenant.put(f"queue/trigger/{name}", concurrency=3, **settings)["secret"]
        tenant.publish(f"for-{name}", "before")
    assert outside.webhook.take(*facts["active"])[0] == "before"
    await_successes(tenant, "active", 1)
    return facts


def snapshot(tenant):
    return {
        trigger["name"]: trigger | tenant.get(f"queue/trigger/{trigger['name']}/attempts")
        for trigger in tenant.get("queue/trigger")["triggers"]
    }


def use(tenant, facts, move):
    # The server must have found the trigger by itself: reading one does not start it.
    tenant.publish("for-active", "after")
    payload, headers = move.outside.webhook.take(*facts["active"])
    assert (payload, headers["x-key"]) == ("after", "active key")
    tenant.put("queue/trigger/paused", paused=False)
    payload, headers = move.outside.webhook.take(*facts["paused"])
    assert (payload, headers["x-key"]) == ("before", "paused key")
    await_successes(tenant, "active", 2)
    await_successes(tenant, "paused", 1)


def await_successes(tenant, name, count):
    def has_settled():
        group = tenant.get(f"queue/topic/for-{name}/group/{name}")
        successes = tenant.get(f"queue/trigger/{name}")["successes"]
        return (successes, group["backlog"], group["inFlight"]) == (count, 0, 0)

    until(f"{count} successes of the trigger {name}", has_settled)
