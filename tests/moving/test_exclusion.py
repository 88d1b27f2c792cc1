"""Commands that meet the work of another import or migration."""

from contents import Move
from relay import held_up
from servers import Nats, with_jetstream
from waiting import TIMEOUT


def is_a_late_restore(operation):
    """By then, some of the org's streams are written."""
    return operation.startswith(b"PUB $JS.API.STREAM.RESTORE.t-acme-work")


def test_an_import_keeps_other_commands_from_its_org(source, old, deploy, outside, tmp_path):
    org, archive = source.orgs["acme"], tmp_path / "archive"
    old.run("org", "export", org.name, archive)
    with Nats(tmp_path, nodes=1) as target:
        new = deploy(target)
        with held_up(is_a_late_restore, target.url, new, "org", "import", archive) as (
            first,
            go_on,
        ):
            for command in (["import", archive], ["delete", org.name]):
                new.refuses("org", *command, saying="an import into acme is running")
            assert "importing" in new.run("org", "list")
            go_on()
            assert first.process.wait(TIMEOUT) == 0
        with new.serve() as server:
            org.assert_same(org.tenant(server), Move(outside))


def test_an_import_repeats_a_restore_that_fails(source, old, deploy, outside, tmp_path):
    org, archive, names = source.orgs["acme"], tmp_path / "archive", []
    assert old.json("org", "export", org.name, archive)["ofOneMoment"]

    def holds(operation):
        if is_a_late_restore(operation):
            names.append(operation.split()[1].decode().rsplit(".", 1)[1])
        return is_a_late_restore(operation)

    with Nats(tmp_path, nodes=1) as target:
        new = deploy(target)
        with held_up(holds, target.url, new, "org", "import", archive) as (command, go_on):
            # As the restore of a command that crashed does, this holds the name.
            with_jetstream(target.url, lambda it: it.add_stream(name=names[0]))
            go_on()
            assert command.process.wait(TIMEOUT) == 0
            assert f"Trying {names[0]} again" in command.log.read_text()
        with new.serve() as server:
            org.assert_same(org.tenant(server), Move(outside))


def test_a_migration_keeps_other_commands_from_its_cluster(source, old, deploy, outside, tmp_path):
    org, archive, twin = source.orgs["acme"], tmp_path / "archive", deploy(copy_of=old.data)
    old.run("org", "export", org.name, archive)
    with Nats(tmp_path, nodes=1) as target:
        new = deploy(target)
        with held_up(is_a_late_restore, target.url, old, "migrate") as (first, go_on):
            twin.refuses("migrate", "--bus-url", target.url, saying="another migration")
            for command in (
                ["list"],
                ["suspend", org.name],
                ["delete", org.name],
                ["export", org.name, tmp_path / "half"],
                ["import", archive, "--as", "globex"],
            ):
                new.refuses("org", *command, saying="migration .* has not ended")
            go_on()
            assert first.process.wait(TIMEOUT) == 0
        with new.serve() as server:
            org.assert_same(org.tenant(server), Move(outside))
