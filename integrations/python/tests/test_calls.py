"""Every call, with each request and reply held against the OpenAPI description by validators that are not ours."""

import asyncio
import http.client
import json
import os
import subprocess
from collections.abc import Mapping
from contextlib import closing
from datetime import timedelta
from typing import Any

import jsonschema
import openapi_spec_validator
import pytest
from confluent_kafka import Consumer, Producer
from confluent_kafka import TopicPartition as Position
from ottla import AsyncBroker, Broker, BrokerError, Log, Record, Seed, WaitTimeout
from ottla._process import installed_binary


def get(url: str, path: str, token: str = "") -> tuple[int, Any]:
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
        response = connection.getresponse()
        return response.status, json.load(response)


class Description:
    """Checks a broker's calls as they are made, and remembers those that were not."""

    def __init__(self, kafka: Broker) -> None:
        announced = kafka._process.announced
        _, self.document = get(announced["control_url"], "/openapi.json", announced["control_token"])
        self.unused = set(self.document["paths"])
        self.unchecked_call = kafka._process.call
        kafka._process.call = self.call

    def check(self, value: object, part: dict[str, Any]) -> None:
        schema = {**part["content"]["application/json"]["schema"], "components": self.document["components"]}
        jsonschema.Draft202012Validator(schema).validate(value)

    def call(self, name: str, arguments: Mapping[str, object]) -> object:
        operation = self.document["paths"][f"/v1/{name}"]["post"]
        self.check(arguments, operation["requestBody"])
        try:
            reply = self.unchecked_call(name, arguments)
        except BrokerError as error:
            body = {"kind": error.kind, "field": error.field, "message": str(error)}
            self.check(body, self.document["components"]["responses"]["Error"])
            raise
        self.check(reply, operation["responses"]["200"])
        self.unused.discard(f"/v1/{name}")
        return reply


def tour_topics(kafka: Broker) -> None:
    full = Seed(b"\xff", key="k", headers={"a": b"\x00", "b": "é"}, partition=0, timestamp_ms=7)
    kafka.topic("orders", 2, replication_factor=3, settings={"retention.ms": -1}, records=[full])
    kafka.seed("orders", [Seed(None, key=b"k", partition=0, timestamp_ms=8)])
    stored = [Record(0, 0, 7, b"k", b"\xff", [("a", b"\x00"), ("b", "é".encode())]), Record(0, 1, 8, b"k", None, [])]
    assert kafka.wait_for_records("orders", 2) == kafka.records("orders") == stored
    assert kafka.replica_records("orders", 0, 3) == stored
    assert kafka.partition("orders", 0).logs == {node: Log(0, 2) for node in (1, 2, 3)}
    with pytest.raises(WaitTimeout, match="waited 10ms for 3 record"):
        kafka.wait_for_records("orders", 3, timeout=0.01)


def tour_clients(kafka: Broker) -> None:
    kafka.cap_version("Produce", 7)
    held = kafka.inject("Produce", topic="orders", client_id="till", hold=True)
    producer = Producer({**kafka.client_settings(), "client.id": "till", "transactional.id": "till"})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce("orders", b"open", partition=1)
    kafka.wait_for_hits(held, 1)
    kafka.release(held)
    producer.flush()
    assert (kafka.hits(held), len(kafka.records("orders")), len(kafka.all_records("orders"))) == (1, 2, 3)
    assert [(it.version, it.topics) for it in kafka.requests() if it.api == "Produce"] == [(7, ["orders"])]
    kafka.clear_requests()
    assert "Produce" not in kafka.report()
    producer.abort_transaction()
    assert kafka.transaction_partition("till").topic == "__transaction_state"

    with closing(Consumer({**kafka.client_settings(), "group.id": "billing"})) as consumer:
        consumer.commit(offsets=[Position("orders", 0, 2)], asynchronous=False)
    kafka.wait_for_commit("billing", "orders", 0, 1)
    kafka.wait_for_zero_lag("billing", "orders")
    kafka.wait_for_stable_group("billing", 0)
    assert kafka.group_offsets("billing") == {("orders", 0): 2}
    assert kafka.group_partition("billing").topic == "__consumer_offsets"


def tour_share_groups(kafka: Broker) -> None:
    kafka.topic("jobs", records=["old", "new"])
    where = ["--bootstrap-server", kafka.bootstrap_servers, "--group", "workers", "--topic", "jobs"]
    binary = os.environ.get("OTTLA_BINARY") or installed_binary()
    subprocess.run([binary, "share-groups", *where, "--reset-offsets", "--to-offset", "1", "--execute"], check=True)
    subprocess.run([binary, "console-share-consumer", *where, "--max-messages", "1"], check=True)
    kafka.wait_for_drained("workers", "jobs")
    shown = [(it.record.value, it.state, it.delivery_count) for it in kafka.share_records("workers", "jobs")]
    assert shown == [(b"old", "passed", 0), (b"new", "acknowledged", 1)]


def tour_nodes(kafka: Broker) -> None:
    kafka.move_leader("orders", 0, 2)
    assert kafka.partition("orders", 0).leader == 2
    kafka.elect_preferred_leaders()
    assert kafka.partition("orders", 0).leader == 1
    kafka.crash_node(1)
    kafka.stop_node(2)
    assert kafka.partition("orders", 0).in_sync_replicas == [3]
    before = kafka.bootstrap_servers
    kafka.start_node(1)
    kafka.start_node_on_new_port(2)
    assert before != kafka.bootstrap_servers == kafka.call("cluster")["bootstrap_servers"]
    kafka.wait_for_replication()
    kafka.restart_node(3)
    kafka.restart()
    kafka.hold_follower(3)
    kafka.release_follower(3)
    kafka.reassign("orders", 0, [2, 3])
    kafka.wait_for_in_sync("orders", 0, [2, 3])


def tour_network(kafka: Broker) -> None:
    kafka.topic("split")
    for split in (lambda node: kafka.cut(node, "controller"), kafka.isolate, kafka.freeze):
        leader = kafka.partition("split", 0).leader
        split(leader)
        kafka.advance_clock(10)
        assert kafka.partition("split", 0).leader != leader
        kafka.heal(leader)
        kafka.wait_for_in_sync("split", 0, [1, 2, 3])
    kafka.cut(1, 2)
    kafka.heal_all()


def tour_time(kafka: Broker) -> None:
    prices = [Seed("1", key="tea"), Seed("2", key="tea")]
    kafka.topic("prices", replication_factor=1, settings={"cleanup.policy": "compact"}, records=prices)
    kafka.topic("clicks", replication_factor=1, records=["old"])
    kafka.advance_clock(timedelta(days=8))
    kafka.run_retention()
    kafka.run_compaction()
    assert [record.value for record in kafka.records("prices") + kafka.records("clicks")] == [b"2"]


def test_every_call_works_as_the_description_says(kafka: Broker) -> None:
    description = Description(kafka)
    openapi_spec_validator.validate(description.document)

    tour_topics(kafka)
    tour_clients(kafka)
    tour_share_groups(kafka)
    tour_nodes(kafka)
    tour_network(kafka)
    tour_time(kafka)
    assert get(kafka.registry_url, "/subjects") == (200, [])
    kafka.set_registry_available(False)
    assert get(kafka.registry_url, "/subjects")[0] == 503

    assert description.unused == set()


def test_a_mistake_is_an_error_that_names_its_cause(kafka: Broker) -> None:
    with pytest.raises(BrokerError, match="there is no node 7") as raised:
        kafka.crash_node(7)
    assert (raised.value.kind, raised.value.field) == ("invalid", "node")
    with pytest.raises(TypeError, match="must be a list"):
        kafka.topic("orders", records="teapot")
    with pytest.raises(TypeError, match="serialize it first"):
        kafka.topic("orders", records=[{"item": "teapot"}])
    with pytest.raises(BrokerError, match="at most 32 MiB"):
        kafka.topic("orders", records=["x" * 1_000_000] * 50)
    with pytest.raises(BrokerError, match='did you mean "num.partitions"'):
        Broker(settings={"num.partitons": 3})
    kafka.stop()
    with pytest.raises(BrokerError, match="has been stopped"):
        kafka.records("orders")


def test_every_call_can_be_awaited() -> None:
    public = {name for name in vars(Broker) if not name.startswith("_")} - {"aio"}
    assert {name for name in vars(AsyncBroker) if not name.startswith("_")} == public


def test_waits_leave_the_event_loop_free_and_can_be_cancelled(kafka: Broker) -> None:
    async def scenario() -> None:
        # They outnumber the threads of asyncio's executor.
        waits = [asyncio.create_task(kafka.aio.wait_for_records("orders", 1)) for _ in range(40)]
        endless = asyncio.create_task(kafka.aio.wait_for_records("orders", 2, timeout=timedelta(days=1)))
        await asyncio.sleep(0)
        await kafka.aio.topic("orders", records=["teapot"])
        assert [len(records) for records in await asyncio.gather(*waits)] == [1] * 40
        endless.cancel()
        with pytest.raises(WaitTimeout, match=r"use `await kafka.aio.wait_for_records"):
            kafka.wait_for_records("orders", 2, timeout=0)

    asyncio.run(scenario())
