"""Fails when the server stores something that no export carries."""

import json

from servers import streams, with_jetstream

STANDARD_NOTE = "Not copied: when each stream and consumer was created"


def archived_streams(path):
    """Reads the format of docs/moving.md."""
    data, start = path.read_bytes(), 16
    assert data[:start] == b"buslane-org\n\0\0\0\1"
    while start < len(data):
        end = start + 5 + int.from_bytes(data[start + 1 : start + 5])
        if data[start] == ord("S"):
            yield json.loads(data[start + 5 : end])["config"]["name"]
        start = end + 8


def test_every_stream_is_in_one_archive_or_is_known_to_the_export(source, old, tmp_path):
    archived = []
    with old.serve() as server:
        # The schedules' topic is the last stream to be made.
        for name, org in source.orgs.items():
            old.run("org", "resume", name)
            tenant = org.tenant(server)
            server.until("a tick", lambda it=tenant: it.status("queue/topic/live-ticks") == 200)
        for name in source.orgs:
            [note] = old.json("org", "export", name, tmp_path / name)["notes"]
            assert note.startswith(STANDARD_NOTE)
            archived += archived_streams(tmp_path / name)
        stored = [name for name in streams(server.urls["bus"]) if not name.startswith("buslane_")]
    assert sorted(archived) == sorted(stored)


def test_an_export_names_a_platform_stream_that_it_does_not_know(old, tmp_path):
    with old.serve() as server:
        with_jetstream(server.urls["bus"], lambda it: it.add_stream(name="buslane_novelty"))
        _, note = old.json("org", "export", "acme", tmp_path / "archive")["notes"]
    assert "buslane_novelty" in note
