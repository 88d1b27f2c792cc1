"""`org export` and `org import`, between nodes and clusters."""

import threading
from concurrent.futures import ThreadPoolExecutor

from contents import Move, triggers
from orgs import credentials, seeded
from relay import kill_when
from tenant import Tenant
from waiting import until


def kill_import(deployment, bus_url, *words):
    size = seeded("import", *map(str, words[1:])).randint(100_000, 350_000)
    kill_when(lambda sent: len(sent) > size, bus_url, deployment, "org", "import", *words)


def test_the_original_passes_the_checks_that_its_copies_must(source, old, outside):
    org = source.orgs["acme"]
    with old.serve() as server:
        org.assert_same(org.tenant(server), Move(outside))
        org.assert_usable(server, org.tenant(server), Move(outside))


def test_an_org_moves_to_a_cluster_and_back(source, old, cluster, deploy, outside, tmp_path):
    org, there, back = source.orgs["acme-eu"], tmp_path / "there", tmp_path / "back"
    old.run("org", "suspend", org.name)
    exported = old.json("org", "export", org.name, there)
    assert exported["suspended"] and exported["ofOneMoment"]
    assert there.stat().st_mode & 0o777 == 0o600

    new = deploy(cluster)
    with new.serve() as server:
        tenant = org.tenant(server)
        kill_import(new, cluster.urls[0], there)
        until("the half-imported org to be suspended", lambda: tenant.status() == 403)
        new.refuses("org", "export", org.name, back, saying="import .* has not ended")
        imported = new.json("org", "import", there)
        for field in ("org", "streams", "messages", "suspended", "ofOneMoment"):
            assert imported[field] == exported[field], field
        assert imported["unreadableTriggers"] == 0
        assert [it["org"] for it in new.json("org", "list")["orgs"]] == [org.name]
        assert tenant.status() == 403

        new.run("org", "resume", org.name)
        org.assert_same(tenant, Move(outside))
        new.run("org", "suspend", org.name)
        until("the org to be suspended", lambda: tenant.status() == 403)
        assert new.json("org", "export", org.name, back)["suspended"]
        new.run("org", "resume", org.name)
        # The export has changed nothing.
        org.assert_same(tenant, Move(outside, from_cluster=True))
        org.assert_usable(server, tenant, Move(outside, from_cluster=True))

    home, move = deploy(), Move(outside, from_cluster=True)
    home.run("org", "import", back)
    home.run("org", "resume", org.name)
    with home.serve() as server:
        org.assert_same(org.tenant(server), move)
        org.assert_usable(server, org.tenant(server), move)


def test_an_org_is_copied_beside_itself_under_another_name(source, old, outside, tmp_path):
    org, archive, move = source.orgs["acme"], tmp_path / "archive", Move(outside, renamed=True)
    with old.serve() as server:
        assert not old.json("org", "export", org.name, archive)["ofOneMoment"]
        copy = Tenant(server, "acme-e", *credentials(old, "acme-e"))
        kill_import(old, server.urls["bus"], archive, "--as", copy.org)
        until("the half-imported org to be suspended", lambda: copy.status() == 403)
        assert not old.json("org", "import", archive, "--as", copy.org)["suspended"]
        org.assert_same(copy, move)
        org.assert_usable(server, copy, move)
        for neighbour in (org, source.orgs["acme-eu"]):
            neighbour.assert_same(neighbour.tenant(server), Move(outside))


def test_an_import_keeps_the_new_quotas_and_counts_unreadable_triggers(old, deploy, tmp_path):
    old.run("org", "export", "acme", tmp_path / "archive")
    new = deploy(key=tmp_path / "another-key.json")
    with new.serve():
        new.run("org", "set", "acme", "--quota", "topics=1")
        assert new.json("org", "import", tmp_path / "archive")["unreadableTriggers"] == 2
        shown = new.json("org", "show", "acme")
    assert shown["quotas"] == {"topics": 1, "disk_bytes": 1 << 30}
    assert shown["usage"]["topics"] > 1


def test_triggers_work_under_another_key_if_given_the_old(source, old, deploy, outside, tmp_path):
    old.run("org", "export", "acme", tmp_path / "archive")
    new = deploy(key=tmp_path / "another-key.json")
    with new.serve() as server:
        imported = new.json("org", "import", tmp_path / "archive", "--old-key", old.key)
        assert imported["unreadableTriggers"] == 0
        tenant = Tenant(server, "acme", *credentials(new, "acme"))
        until("the org to be let in", lambda: tenant.status() == 200)
        triggers.use(tenant, source.orgs["acme"].facts[triggers], Move(outside))
        assert source.orgs["acme"].tenant(server).status() == 401


def test_a_key_that_is_being_rewritten_is_exported(deploy, tmp_path):
    deployment, done = deploy(), threading.Event()
    with deployment.serve() as server, ThreadPoolExecutor() as pool:
        busy = Tenant(server, "busy", deployment.run("token", "--org", "busy"))
        busy.post("kv/state")
        # With these before it, the key is replaced while the export reads.
        for number in range(30):
            busy.put(f"kv/state/still{number}", value="x" * 100_000)

        def rewrite():
            while not done.is_set():
                busy.put("kv/state/counter", value="busy")

        writer = pool.submit(rewrite)
        try:
            until("the first write", lambda: busy.status("kv/state/counter") == 200)
            for number in range(3):
                archive, name = tmp_path / str(number), f"copy{number}"
                least = busy.get("kv/state/counter")["revision"]
                assert not deployment.json("org", "export", "busy", archive)["ofOneMoment"]
                deployment.run("org", "import", archive, "--as", name)
                copy = Tenant(server, name, deployment.run("token", "--org", name))
                until("the copy to be let in", lambda copy=copy: copy.status() == 200)
                assert len(copy.get("kv/state")["keys"]) == 31
                revision = copy.get("kv/state/counter")["revision"]
                assert least <= revision < copy.put("kv/state/counter", value="new")["revision"]
        finally:
            done.set()
        writer.result()
