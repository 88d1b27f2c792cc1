"""Distributed Kafka Connect, which keeps its own state in compacted topics and a group."""

import pytest
import rd
from worker import Worker

from server import unique, until


@pytest.mark.timeout(400)
def test_a_file_is_copied_across_a_restart(tmp_path):
    topic, sink = rd.create_topic(), unique("sink")
    original, copy = tmp_path / "original", tmp_path / "copy"
    original.touch()
    copy.touch()
    connectors = {
        "source": {"connector.class": "FileStreamSource", "file": str(original), "topic": topic},
        sink: {"connector.class": "FileStreamSink", "file": str(copy), "topics": topic},
        "dropped": {"connector.class": "FileStreamSink", "file": "/dev/null", "topics": topic},
    }

    def copy_lines(start, stop):
        with original.open("a") as file:
            file.writelines(f"{n}\n" for n in range(start, stop))
        until(lambda: rd.commits(f"connect-{sink}").get((topic, 0), 0) >= stop, 60)
        assert copy.read_text() == original.read_text()
        stored = [{"position": original.stat().st_size}]
        until(lambda: source_offsets() == stored)

    def source_offsets():
        answer = worker.call("GET", "connectors/source/offsets")
        return [each["offset"] for each in answer["offsets"]]

    worker = Worker(tmp_path)
    with worker:
        for name, settings in connectors.items():
            worker.call("PUT", f"connectors/{name}/config", settings)
        copy_lines(0, 500)
        # This leaves tombstones for the next start to read.
        worker.call("DELETE", "connectors/dropped")
    with worker:
        assert set(worker.call("GET", "connectors")) == {"source", sink}
        copy_lines(500, 1000)
        for name in ["source", sink]:
            (task,) = worker.call("GET", f"connectors/{name}/status")["tasks"]
            assert task["state"] == "RUNNING"
    assert rd.values(rd.read_to_end(topic)) == rd.numbered(0, 1000)
