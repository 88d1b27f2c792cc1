"""One store is filled once. Each test moves a copy of it."""

import shutil
from dataclasses import dataclass

import pytest

pytest.register_assert_rewrite("contents", "orgs", "relay", "servers", "tenant", "webhook")

from contents import Outside, bindings
from orgs import Org, side_by_side
from servers import Deployment, Nats
from webhook import Webhook

# Each name is a prefix of the next.
NAMES = ["acme", "acme-eu", "acme-eu-2"]


@dataclass
class Source:
    deployment: Deployment
    orgs: dict[str, Org]
    suspended: str


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("moving")


@pytest.fixture(scope="session")
def outside(root):
    with Webhook() as webhook, Nats(root, nodes=1) as broker:
        yield Outside(webhook, broker)


@pytest.fixture(scope="session")
def deploy(root, outside):
    """Makes a deployment. All share one signing key, unless given another."""

    def deploy(cluster=None, copy_of=None, key=root / "signing-key.json"):
        deployment = Deployment(root, key, cluster, bindings.configuration(outside.broker))
        if copy_of:
            shutil.copytree(copy_of, deployment.data)
        return deployment

    return deploy


@pytest.fixture(scope="session")
def source(deploy, outside):
    deployment = deploy()
    with deployment.serve() as server:
        orgs = side_by_side(lambda name: Org(name, deployment, server, outside), NAMES)
        deployment.run("org", "suspend", NAMES[-1])
        server.stop()
    return Source(deployment, dict(zip(NAMES, orgs, strict=True)), NAMES[-1])


@pytest.fixture
def old(deploy, source):
    """A stopped deployment with the filled store."""
    return deploy(copy_of=source.deployment.data)


@pytest.fixture
def cluster(root):
    with Nats(root) as cluster:
        yield cluster
