"""Commands that are given too little once a deployment has moved to a cluster."""

import shlex

from servers import BUSLANE, FREE_PORTS, Nats, Server, digests


def test_a_command_takes_its_replicas_from_the_cluster(deploy, cluster):
    with deploy(cluster).serve():
        assert "buslane_orgs" not in cluster.streams()
        deploy().run("org", "suspend", "acme", "--bus-url", cluster.url)
    assert cluster.streams()["buslane_orgs"]["config"]["num_replicas"] == 3


def test_a_command_does_not_change_the_store_that_was_left_behind(old, deploy, cluster):
    new = deploy(cluster, copy_of=old.data)
    with new.serve() as server:
        server.stop()
    files = digests(new.data)
    old.refuses("org", "suspend", "acme", "--data-dir", new.data, saying="--bus-url")
    assert digests(new.data) == files


def test_the_line_that_migrate_prints_marks_the_store_as_left_behind(old, tmp_path):
    with Nats(tmp_path, nodes=1) as target:
        notes = old.attempt("migrate", "--bus-url", target.url).stderr
        assert "Each stream has one copy" in notes
        words = shlex.split(notes.split("Serve it with: buslane ")[1].splitlines()[0])
        with Server([BUSLANE, *words, *FREE_PORTS], tmp_path) as server:
            server.stop()
    old.refuses("org", "suspend", "acme", saying="--bus-url")
