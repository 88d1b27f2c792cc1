"""Moving the store that the first release made. tests/fixtures/make_data_directory.py shows it."""

import json
import shutil
import time
from pathlib import Path

import pytest
from contents import topics, triggers, without
from orgs import differences
from servers import digests
from tenant import Tenant
from waiting import until

FIXTURE = Path(__file__).parents[1] / "fixtures/data-directory-1"
FACTS = json.loads((FIXTURE / "facts.json").read_text())
TOKENS = FACTS["tokens"]
LONG_DELAY = 30 * 86_400


@pytest.fixture
def deploy(deploy, tmp_path):
    key = shutil.copy(FIXTURE / "signing-key.json", tmp_path)
    return lambda *cluster, **options: deploy(*cluster, key=key, **options)


@pytest.fixture
def before(deploy):
    with deploy(copy_of=FIXTURE).serve() as server:
        return snapshot(Tenant(server, "acme", TOKENS["full"]))


def snapshot(tenant):
    # In these two, a server that starts delivers what has fallen due and removes what has aged.
    seen = without(topics.snapshot(tenant), "later", "jobs.dlq")
    assert len(seen["jobs"]["groups"]) == 40
    return {"topics": seen, "triggers": triggers.snapshot(tenant)}


def test_it_is_migrated(before, deploy, cluster, outside):
    old = deploy(copy_of=FIXTURE)
    files = digests(old.data)
    assert old.json("migrate", "--bus-url", cluster.url, "--replicas", 3)["orgs"] == 1
    # The fixture has no lock file.
    assert digests(old.data).items() >= files.items()
    assert_moved(deploy(cluster), before, outside)


def test_it_is_exported_to_a_cluster_and_back(before, deploy, cluster, outside, tmp_path):
    deploy(copy_of=FIXTURE).run("org", "export", "acme", tmp_path / "there")
    new, home = deploy(cluster), deploy()
    new.run("org", "import", tmp_path / "there")
    new.run("org", "export", "acme", tmp_path / "back")
    assert_moved(new, before, outside, is_lease_renewed=True)
    home.run("org", "import", tmp_path / "back")
    assert_moved(home, before, outside, is_lease_renewed=True)


def test_its_archive_of_format_1_is_imported(before, deploy, outside):
    home = deploy()
    home.run("org", "import", FIXTURE.with_name("org-archive-1"))
    assert_moved(home, before, outside)


def assert_moved(deployment, before, outside, is_lease_renewed=False):
    with deployment.serve() as server:
        tenant = Tenant(server, "acme", TOKENS["full"])
        found = differences(before, snapshot(tenant))
        assert not found, "\n".join(found)
        statuses = {
            name: Tenant(server, "acme", token).status("queue/topic/jobs")
            for name, token in TOKENS.items()
        }
        assert statuses == dict.fromkeys(TOKENS, 200) | {"revoked": 401, "mintedFromRevoked": 401}
        use_groups(tenant, is_lease_renewed)
        use_triggers(tenant, outside.webhook)
        server.stop()


def use_groups(tenant, is_lease_renewed):
    def undelivered(first):
        return [(number, 1) for number in range(first, 5)]

    is_due = time.time() > FACTS["madeAt"] + LONG_DELAY
    due = [("while stopped", 1), *[("in a month", 1)] * is_due]
    tenant.drain("later", "default", due)
    until("the delayed count", lambda: tenant.get("queue/topic/later")["delayed"] == 2 - len(due))

    for number in range(4, 40):
        tenant.drain("jobs", f"g{number}", undelivered(1 + number % 4))
    tenant.drain("jobs", "g2", [(0, 2), *undelivered(1)])
    # Two were nacked for a month, and the lease of the third has run out.
    tenant.post("queue/topic/jobs/group/g0/retry")
    # nats-server does not tell that, so an export from there begins the lease again.
    leased = int(is_lease_renewed)
    tenant.drain("jobs", "g0", [(1, 2), (2, 2), (4, 2)][: 3 - leased], leased)

    assert tenant.post("queue/redrive", topic="jobs.dlq") == {"moved": 2, "remaining": 0}
    tenant.drain("jobs", "g0", [(3, 1)], leased)
    for group in ("g1", "g3"):
        tenant.drain("jobs", group, undelivered(0))


def use_triggers(tenant, webhook):
    # The stored targets have a fixed port, which another test may hold. A new one keeps the secret.
    urls = {name: webhook.new_url() for name in FACTS["secrets"]}
    for name, url in urls.items():
        tenant.put(f"queue/trigger/{name}", target={"kind": "webhook", "url": url}, paused=False)
    tenant.publish("events", "new")
    for name, payload in {"active": "new", "paused": "held"}.items():
        assert webhook.take(urls[name], FACTS["secrets"][name])[0] == payload
