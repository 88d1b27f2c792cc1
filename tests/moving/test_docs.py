"""The command blocks of docs/scaling.md and docs/moving.md, as they are written."""

import os
import re
import shutil
from pathlib import Path

import pytest
from contents import Move
from servers import BUSLANE, Nats, Process, Server
from waiting import TIMEOUT

DOCS = Path(__file__).parents[2] / "docs"


def block(page, containing):
    blocks = re.findall(r"^```sh\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)
    [found] = [text for text in blocks if containing in text]
    return found


@pytest.fixture
def path(tmp_path):
    """The variable by which a shell finds `buslane`."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/buslane").symlink_to(BUSLANE)
    return {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}


def test_the_move_to_a_cluster(source, old, path, tmp_path):
    shutil.copy(old.key, old.data / "signing-key.json")
    with Nats(tmp_path, token="cluster-secret", single_route=False) as cluster:
        variables = {
            "BUSLANE_DATA_DIR": str(old.data),
            "BUSLANE_BUS_URL": cluster.url,
            "BUSLANE_BUS_TOKEN": cluster.token,
        }
        assert re.findall(r"(\w+)=", block("scaling.md", "export BUSLANE")) == list(variables)
        variables |= path | {"BUSLANE_PORT": "0", "BUSLANE_OPS_PORT": "0"}
        script = block("scaling.md", "buslane migrate")
        with Server(["bash", "-euc", script], tmp_path, variables) as server:
            org = source.orgs["acme"]
            tenant = org.tenant(server)
            assert tenant.read("jobs") == org.snapshot["contents.topics"]["jobs"]["log"]
            assert tenant.get("mq/stream/work")["config"]["num_replicas"] == 3


def test_the_move_of_one_org(source, old, deploy, outside, path):
    new, org = deploy(), source.orgs["acme"]
    shutil.copy(new.config, new.directory / "new.toml")
    shutil.copy(old.key, old.data / "signing-key.json")
    script = block("moving.md", "org export").replace("/var/lib/buslane", str(old.data))
    with Process(["bash", "-euc", script], new.directory, path) as shell:
        assert shell.process.wait(TIMEOUT) == 0, shell.log.read_text()
    with new.serve() as server:
        org.assert_same(org.tenant(server), Move(outside))
