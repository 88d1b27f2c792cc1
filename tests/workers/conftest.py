"""`check` runs these tests once for each worker, which it names in WORKER."""

import re

import pytest
from harness import PACKAGE
from scene import WORKER, Scene

TABLE = PACKAGE.parents[1] / "docs/workers.md"


@pytest.fixture
def scene(tmp_path):
    scene = Scene(tmp_path)
    yield scene
    scene.close()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    table = TABLE.read_text().partition("## Behaviour")[2].partition("\n## ")[0]
    documented = set(re.findall(r"^\| (.+?) \|", table, re.MULTILINE)[1:])
    tested = {mark.args[0] for item in items for mark in item.iter_markers("row")}
    if documented != tested:
        raise pytest.UsageError(f"rows without a test, or the reverse: {documented ^ tested}")

    others = [item for item in items if not applies(item)]
    config.hook.pytest_deselected(items=others)
    items[:] = filter(applies, items)


def applies(item):
    return all(WORKER in mark.args for mark in item.iter_markers("only"))
