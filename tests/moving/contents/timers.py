"""What happens by the clock: delayed messages, schedules and keys that expire."""

import time
from datetime import UTC, datetime

from waiting import until

from contents import is_live

# A message falls due every few seconds, so one is always ahead, however long the move takes.
STEP, STEPS = 3, 500
LATEST = 20


def fill(tenant, random, outside):
    times = [int(time.time()) + STEP * step for step in range(1, STEPS)]
    tenant.put("queue/topic/live-delayed/group/default", leaseMs=3_600_000)
    delayed = [
        {"payload": at, "deliverAt": datetime.fromtimestamp(at, UTC).isoformat()} for at in times
    ]
    tenant.publish_batch("live-delayed", delayed)
    tenant.put("queue/schedule/live-often", cron="@every 2s", topic="live-ticks", payload="tick")
    rare = {"topic": "live-ticks", "payload": {"rare": True}, "headers": {"a": "b"}}
    tenant.put("queue/schedule/rare", cron="@every 300d", timezone="Europe/Berlin", **rare)
    tenant.put("queue/schedule/paused", cron="* * * * * *", paused=True, **rare)
    tenant.post("kv/live-sessions", ttl=10)
    tenant.put("kv/live-sessions/visitor", value="here")
    return times


def snapshot(tenant):
    schedules = tenant.get("queue/schedule")["schedules"]
    return {it["name"]: it for it in schedules if not is_live(it["name"])}


def use(tenant, times, move):
    begun, arrived = time.time(), []
    ahead = next(at for at in times if at > begun)

    def has_arrived():
        for message in tenant.consume("live-delayed", waitMs=1000):
            assert message["payload"] <= time.time()
            arrived.append(message["payload"])
        return set(arrived) >= {at for at in times if at <= ahead}

    until("the delayed messages that are due", has_arrived)
    assert time.time() < ahead + LATEST
    assert len(arrived) == len(set(arrived))

    def ticks():
        messages = tenant.read("live-ticks")
        assert {message["payload"] for message in messages} <= {"tick"}
        return [seconds(message["headers"]["buslane-scheduled-at"]) for message in messages]

    until("the topic of the ticks", lambda: tenant.status("queue/topic/live-ticks") == 200)
    until("a new tick", lambda: max(ticks(), default=0) > begun)
    assert (all_ticks := ticks()) == sorted(set(all_ticks))
    assert tenant.status("kv/live-sessions") == 200
    until("a key to expire", lambda: tenant.status("kv/live-sessions/visitor") == 404)


def seconds(text):
    return datetime.fromisoformat(text).timestamp()
