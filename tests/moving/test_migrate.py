"""`migrate`, from the filled store to a cluster of three nodes."""

from contents import Move
from orgs import seeded, side_by_side
from relay import kill_when
from servers import FREE_PORTS, digests

MIGRATE = ("migrate", "--replicas", 3)


def kill_points(random):
    """Each is a test of what `migrate` has sent so far."""

    def at(marker, count):
        return lambda sent: sent.count(marker) >= count

    size = random.randint(100_000, 350_000)
    early = [
        at(b"STREAM.RESTORE", random.randint(2, 20)),
        at(b"migration.copied", random.randint(2, 10)),
    ]
    random.shuffle(early)
    # The first falls within a stream, and the last just before the end.
    return [lambda sent: len(sent) > size, *early, at(b'"is_done":true', 1)]


def ends(cluster):
    return {
        name: (it["created"], it["state"]["last_seq"]) for name, it in cluster.streams().items()
    }


def test_a_migration_that_is_killed_and_run_again_keeps_everything(
    source, old, cluster, deploy, outside
):
    new, files = deploy(cluster), digests(old.data)
    for point in kill_points(seeded("migrate")):
        kill_when(point, cluster.urls[0], old, *MIGRATE)
        new.refuses("serve", *FREE_PORTS, saying="migration .* has not ended")
    report = old.json(*MIGRATE, "--bus-url", cluster.url)
    streams = cluster.streams()
    assert (report["orgs"], report["streams"]) == (len(source.orgs), len(streams) - 1)
    assert {info["config"]["num_replicas"] for info in streams.values()} == {3}

    # The streams that are left out hold keys which expire.
    before = {name: end for name, end in ends(cluster).items() if "live" not in name}
    assert "nothing was changed" in old.json(*MIGRATE, "--bus-url", cluster.url)["notes"][0]
    assert ends(cluster).items() >= before.items()
    assert digests(old.data) == files

    with new.serve() as server:
        assert source.orgs[source.suspended].tenant(server).status() == 403
        new.run("org", "resume", source.suspended)
        orgs, move = list(source.orgs.values()), Move(outside)
        side_by_side(lambda org: org.assert_same(org.tenant(server), move), orgs)
        side_by_side(lambda org: org.assert_usable(server, org.tenant(server), move), orgs)
        server.stop()

    # Nor does a late run undo what tenants have done since.
    used = ends(cluster)
    old.run(*MIGRATE, "--bus-url", cluster.url)
    assert ends(cluster) == used


def test_a_migration_begins_again_with_another_number_of_replicas(old, cluster):
    def has_copied_some(sent):
        return sent.count(b"migration.copied") >= 5

    kill_when(has_copied_some, cluster.urls[0], old, "migrate")
    old.refuses("migrate", "--replicas", 5, "--bus-url", cluster.url, saying="--replicas 5")
    old.run(*MIGRATE, "--bus-url", cluster.url)
    assert {info["config"]["num_replicas"] for info in cluster.streams().values()} == {3}
    old.refuses("migrate", "--bus-url", cluster.url, saying="before, with --replicas 3")
