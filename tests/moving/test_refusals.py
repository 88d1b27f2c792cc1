"""What the commands refuse, and that a refusal changes nothing."""

import socket

import pytest
from orgs import seeded
from servers import Nats, digests, streams, with_jetstream

VERSION = slice(12, 16)


@pytest.fixture(scope="module")
def archive(source, deploy, root):
    deploy(copy_of=source.deployment.data).run("org", "export", "acme", root / "acme.archive")
    return root / "acme.archive"


@pytest.fixture
def target(root):
    """One node is enough to be refused."""
    with Nats(root, nodes=1) as target:
        yield target


def contents(bus_url):
    """Streams without messages are left out, since any server makes some as it starts."""
    ends = {name: info["state"]["last_seq"] for name, info in streams(bus_url).items()}
    return {name: end for name, end in ends.items() if end or not name.startswith("buslane_")}


def spoiled(whole):
    """Yields archives that are not sound, each with the words of its refusal."""
    random = seeded("damage")
    yield b"", "not an archive|cut short"
    yield b"some other file, long enough to have a header", "not an archive"
    yield whole[: VERSION.start] + (2).to_bytes(4) + whole[VERSION.stop :], "use a newer buslane"
    yield whole + b"\0", "damaged"
    for place in [VERSION.stop, *random.sample(range(VERSION.stop, len(whole)), 5), len(whole) - 1]:
        yield whole[:place], "cut short"
        yield whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :], "damaged"

    starts, start = [], VERSION.stop
    while start < len(whole):
        starts.append(start)
        start += 5 + int.from_bytes(whole[start + 1 : start + 5]) + 8
    yield whole[: starts[-1]], "cut short"
    yield whole[: starts[-2]] + whole[starts[-1] :], "damaged"


def test_an_archive_that_is_not_sound_is_refused(archive, deploy, tmp_path):
    new = deploy()
    with new.serve() as server:
        before = contents(server.urls["bus"])
        for data, words in spoiled(archive.read_bytes()):
            (tmp_path / "spoiled").write_bytes(data)
            new.refuses("org", "import", tmp_path / "spoiled", saying=words)
        new.refuses("org", "import", tmp_path / "missing", saying="cannot read")
        assert contents(server.urls["bus"]) == before
        assert new.json("org", "list")["total"] == 0
        new.run("org", "import", archive)
        assert contents(server.urls["bus"]) != before


def test_an_import_into_an_org_that_is_not_empty_is_refused(archive, deploy):
    new = deploy()
    with new.serve() as server:
        token = new.run("token", "--org", "acme")
        with_jetstream(server.urls["nats"], lambda it: it.add_stream(name="mine"), token)
        before = contents(server.urls["bus"])
        new.refuses("org", "import", archive, saying="acme is not empty")
        assert contents(server.urls["bus"]) == before
        assert not new.json("org", "show", "acme")["suspended"]


def test_an_export_leaves_an_existing_file_alone(old, tmp_path):
    (tmp_path / "taken").write_text("mine")
    files = digests(tmp_path)
    old.refuses("org", "export", "acme", tmp_path / "taken", saying="exists")
    assert digests(tmp_path) == files


def test_an_export_of_an_org_that_holds_nothing_writes_no_file(old, tmp_path):
    assert old.refuses("org", "export", "acm", tmp_path / "archive", saying="acm") == 3
    assert digests(tmp_path) == {}


def assert_no_migration(old, target, saying):
    before, files = contents(target.url), digests(old.data)
    old.refuses("migrate", "--bus-url", target.url, saying=saying)
    assert (contents(target.url), digests(old.data)) == (before, files)


def test_a_cluster_with_another_programs_stream_is_refused(old, target):
    with_jetstream(target.url, lambda it: it.add_stream(name="theirs"))
    assert_no_migration(old, target, "not empty.*theirs")


def test_a_cluster_with_another_stores_orgs_is_refused(old, target, deploy, archive):
    deploy(target).run("org", "import", archive, "--as", "globex")
    assert_no_migration(old, target, "not empty")


def test_a_cluster_is_refused_until_its_server_has_stopped(old, target, deploy):
    with deploy(target).serve() as server:
        assert_no_migration(old, target, "a server is running")
        server.stop()
    assert old.json("migrate", "--bus-url", target.url)["orgs"] == 3


def test_a_data_directory_that_is_being_served_is_refused(old, target):
    with old.serve():
        old.refuses("migrate", "--bus-url", target.url, saying="is its server stopped")
    assert streams(target.url) == {}


def test_a_data_directory_without_a_store_is_refused(deploy, target):
    missing = deploy()
    missing.refuses("migrate", "--bus-url", target.url, saying=str(missing.data))
    assert streams(target.url) == {} and not missing.data.exists()


def test_an_unreachable_cluster_is_named(old, archive):
    files = digests(old.data)
    # A port that is bound and does not listen stays closed.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for command in (["migrate"], ["org", "import", archive, "--as", "globex"]):
            old.refuses(*command, "--bus-url", f"nats://{address}", saying=address)
    assert digests(old.data) == files
