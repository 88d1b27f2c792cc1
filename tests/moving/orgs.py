"""A filled org, and the comparison of a copy with it."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from random import Random

from contents import bindings, kafka, nats_port, sqs, streams, timers, topics, triggers
from tenant import Tenant
from waiting import until

SEED = os.environ.get("SEED", "1")
KINDS = [topics, triggers, bindings, streams, nats_port, sqs, kafka, timers]


def seeded(*purpose):
    return Random(" ".join([SEED, *purpose]))


def side_by_side(work, items):
    """Most of the time goes to waiting."""
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def credentials(deployment, org):
    key_pair = json.loads(deployment.run("token", "--org", org, "--format", "aws"))
    return deployment.run("token", "--org", org), key_pair


class Org:
    def __init__(self, name, deployment, server, outside):
        self.name, self.credentials = name, credentials(deployment, name)
        self.revoked = deployment.run("token", "--org", name)
        deployment.run("token", "revoke", self.revoked)
        tenant = self.tenant(server)

        def fill(kind):
            return kind.fill(tenant, seeded(name, kind.__name__), outside)

        self.facts = dict(zip(KINDS, side_by_side(fill, KINDS), strict=True))
        self.quotas = {"topics": 100 + len(name), "disk_bytes": 1 << 30}
        flags = [f"--quota={quota}={limit}" for quota, limit in self.quotas.items()]
        deployment.run("org", "set", name, *flags)
        self.snapshot = snapshot(tenant)

    def tenant(self, server):
        """With the credentials from before the move."""
        return Tenant(server, self.name, *self.credentials)

    def assert_same(self, tenant, move):
        until("the org to be let in", lambda: tenant.status() == 200)
        found = differences(self.snapshot, snapshot(tenant))
        # nats-server gives a stream that never had a message this first sequence.
        allowed = ["/state/first_seq: 0 became 1"]
        allowed += ["/num_redelivered: ", "/hdrs: "] if move.from_cluster else []
        allowed += ["/binding/outsideName: "] if move.renamed else []
        found = [line for line in found if not any(text in line for text in allowed)]
        assert not found, "\n".join([f"{tenant.org} differs:", *found])
        assert tenant.get("usage")["limits"].items() >= self.quotas.items()

    def assert_usable(self, server, tenant, move):
        assert Tenant(server, self.name, self.revoked).status() == 401
        side_by_side(lambda kind: kind.use(tenant, self.facts[kind], move), KINDS)


def snapshot(tenant):
    bindings.await_active(tenant)
    kinds = [kind for kind in KINDS if hasattr(kind, "snapshot")]
    return {kind.__name__: kind.snapshot(tenant) for kind in kinds}


def differences(before, after, path=""):
    """One line for each value that differs."""
    if isinstance(before, list) and isinstance(after, list):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if isinstance(before, dict) and isinstance(after, dict):
        return [
            line
            for key in before | after
            for line in differences(before.get(key, ...), after.get(key, ...), f"{path}/{key}")
        ]
    return [] if before == after else [f"{path}: {before!r:.300} became {after!r:.300}"]
