"""Debezium's PostgreSQL connector in distributed Kafka Connect."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import rd
from worker import Worker, free_port

from server import unique, until

BIN = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent


@pytest.fixture
def postgres():
    """The port of a new database server."""
    port, user = free_port(), "postgres" if os.geteuid() == 0 else None
    # PostgreSQL will not run as root, and another user cannot enter pytest's directories.
    with tempfile.TemporaryDirectory() as home:
        if user:
            shutil.chown(home, user)
        initdb = [BIN / "initdb", "-D", home, "--username=tester", "--auth=trust", "--no-sync"]
        subprocess.run(initdb, user=user, cwd=home, check=True)
        command = [BIN / "postgres", "-D", home, "-h", "127.0.0.1", "-p", str(port), "-k", home]
        with subprocess.Popen([*command, "--wal_level=logical"], user=user, cwd=home) as server:
            try:
                ready = [BIN / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
                until(lambda: subprocess.call(ready) == 0)
                yield port
            finally:
                server.terminate()


@pytest.mark.timeout(400)
def test_changes_are_captured_across_a_restart(postgres, tmp_path):
    prefix = unique("shop")
    topic = f"{prefix}.public.orders"
    connector = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "plugin.name": "pgoutput",
        "database.hostname": "127.0.0.1",
        "database.port": postgres,
        "database.user": "tester",
        "database.dbname": "postgres",
        "topic.prefix": prefix,
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    }

    def sql(statement):
        address = f"postgresql://tester@127.0.0.1:{postgres}/postgres"
        subprocess.run([BIN / "psql", address, "-c", statement], check=True)

    def changes(count):
        """The key and operation of each of the next records. A tombstone has no operation."""
        records = []
        until(lambda: records.extend(rd.poll(reader)) or len(records) >= count, 90)
        return [(payload(each.key())["id"], payload(each.value()).get("op")) for each in records]

    def payload(data):
        return json.loads(data)["payload"] if data else {}

    sql("create table orders (id int primary key, item text); insert into orders values (1, 'tea')")
    worker = Worker(tmp_path)
    with rd.consumer() as reader:
        with worker:
            worker.call("PUT", "connectors/orders/config", connector)
            until(lambda: topic in rd.partition_counts(), 90)
            reader.subscribe([topic])
            assert changes(1) == [(1, "r")]
            sql("insert into orders values (2, 'jam')")
            assert changes(1) == [(2, "c")]
        sql("update orders set item = 'rye' where id = 2; delete from orders where id = 1")
        with worker:
            assert changes(3) == [(2, "u"), (1, "d"), (1, None)]
