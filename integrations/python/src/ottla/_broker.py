"""The broker's calls. Each is one request to the control API, where its behaviour lives."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Future
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

from ottla._process import BrokerError, Process, WaitTimeout
from ottla._values import (
    Duration,
    Fault,
    Log,
    PartitionState,
    Record,
    Request,
    Seed,
    Settings,
    ShareRecord,
    TopicPartition,
    decode_record,
    decode_records,
    encode_seeds,
    milliseconds,
)

P = ParamSpec("P")
R = TypeVar("R")


class Broker:
    """A running Kafka cluster on loopback, with a Schema Registry. It ends with `stop`, or with this process.

    `settings` are broker settings by Kafka's names, and `args` are more flags for `ottla broker`. The calls block, and
    may be made from any thread. In a coroutine, await those of `aio` instead.
    """

    def __init__(
        self,
        *,
        nodes: int = 3,
        settings: Settings | None = None,
        topics_file: str | os.PathLike[str] | None = None,
        data_dir: str | os.PathLike[str] | None = None,
        args: Sequence[str] = (),
    ) -> None:
        flags = ["--listen=127.0.0.1:0", "--registry=127.0.0.1:0", f"--nodes={nodes}"]
        flags += [f"--override={name}={value}" for name, value in (settings or {}).items()]
        if topics_file is not None:
            flags.append(f"--topics-file={os.fspath(topics_file)}")
        if data_dir is not None:
            flags.append(f"--data-dir={os.fspath(data_dir)}")
        self._process = Process([*flags, *args])
        self.bootstrap_servers: str = self._process.announced["bootstrap_servers"]
        self.registry_url: str = self._process.announced["registry_url"]

    def __enter__(self) -> "Broker":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<ottla.Broker at {self.bootstrap_servers}>"

    @property
    def aio(self) -> "AsyncBroker":
        """The same calls for asyncio."""
        return AsyncBroker(self)

    def stop(self) -> None:
        """Stops the broker cleanly, and waits for its process to end. Calling it again does nothing."""
        self._process.stop()

    def call(self, name: str, /, **arguments: object) -> Any:  # noqa: ANN401
        """Makes any call of the control API, and returns its JSON."""
        __tracebackhide__ = True
        try:
            return self._process.call(name, arguments)
        except WaitTimeout as error:
            if not _is_in_event_loop():
                raise
            advice = f"This call blocked the event loop, and so its clients: use `await kafka.aio.{name}(...)`"
            raise WaitTimeout(f"{error}. {advice}", error.kind) from None

    def report(self) -> str:
        """The broker's last requests and warnings, as a failed test shows them."""
        try:
            requests: str = self.call("report")["text"]
        except BrokerError:
            requests = "The broker is not running.\n"
        log = self._process.log()
        return requests + (f"Its last warnings:\n{log}" if log else "It logged no warning.\n")

    # Topics

    def topic(
        self,
        name: str,
        partitions: int = 1,
        *,
        replication_factor: int | None = None,
        settings: Settings | None = None,
        records: Iterable[Seed | str | bytes] = (),
    ) -> None:
        """Creates a topic, by default with a replica on every node, up to three. It must not exist."""
        self.call(
            "create_topic",
            name=name,
            partitions=partitions,
            replication_factor=replication_factor,
            settings=dict(settings or {}),
            records=encode_seeds(records),
        )

    def seed(self, topic: str, records: Iterable[Seed | str | bytes]) -> None:
        """Stores records in a topic. Text and bytes become values without a key."""
        self.call("seed", topic=topic, records=encode_seeds(records))

    # Waiting. After `timeout`, or 60 seconds, each raises WaitTimeout.

    def wait_for_records(self, topic: str, count: int, *, timeout: Duration | None = None) -> list[Record]:
        """Waits until a topic has at least `count` committed records, and returns them."""
        return decode_records(self.call("wait_for_records", topic=topic, count=count, timeout_ms=milliseconds(timeout)))

    def wait_for_commit(
        self, group: str, topic: str, partition: int, offset: int, *, timeout: Duration | None = None
    ) -> None:
        """Waits until a group has committed past the record at `offset`."""
        limit = milliseconds(timeout)
        self.call("wait_for_commit", group=group, topic=topic, partition=partition, offset=offset, timeout_ms=limit)

    def wait_for_zero_lag(self, group: str, topic: str, *, timeout: Duration | None = None) -> None:
        """Waits until a group has committed past every readable record of a topic."""
        self.call("wait_for_zero_lag", group=group, topic=topic, timeout_ms=milliseconds(timeout))

    def wait_for_drained(self, group: str, topic: str, *, timeout: Duration | None = None) -> None:
        """Waits until a share group has finished with every record of a topic."""
        self.call("wait_for_drained", group=group, topic=topic, timeout_ms=milliseconds(timeout))

    def wait_for_stable_group(self, group: str, members: int, *, timeout: Duration | None = None) -> None:
        """Waits until a group has exactly this many members, each with its partitions."""
        self.call("wait_for_stable_group", group=group, members=members, timeout_ms=milliseconds(timeout))

    def wait_for_in_sync(
        self, topic: str, partition: int, nodes: Iterable[int], *, timeout: Duration | None = None
    ) -> None:
        """Waits until exactly these nodes are a partition's in-sync replicas."""
        limit = milliseconds(timeout)
        self.call("wait_for_in_sync", topic=topic, partition=partition, nodes=list(nodes), timeout_ms=limit)

    def wait_for_replication(self, *, timeout: Duration | None = None) -> None:
        """Waits until every running replica has caught up."""
        self.call("wait_for_replication", timeout_ms=milliseconds(timeout))

    def wait_for_hits(self, fault: Fault, count: int, *, timeout: Duration | None = None) -> None:
        """Waits until a fault has taken at least `count` requests."""
        self.call("wait_for_hits", fault=fault, count=count, timeout_ms=milliseconds(timeout))

    # Inspecting

    def records(self, topic: str) -> list[Record]:
        """What a read_committed consumer would read, by partition and then by offset."""
        return decode_records(self.call("records", topic=topic))

    def all_records(self, topic: str) -> list[Record]:
        """What a read_uncommitted consumer would read."""
        return decode_records(self.call("all_records", topic=topic))

    def replica_records(self, topic: str, partition: int, node: int) -> list[Record]:
        """One node's log of a partition, replicated or not."""
        return decode_records(self.call("replica_records", topic=topic, partition=partition, node=node))

    def share_records(self, group: str, topic: str) -> list[ShareRecord]:
        """Each record of a topic, with its state in a share group."""
        records = self.call("share_records", group=group, topic=topic)["records"]
        return [ShareRecord(decode_record(it["record"]), it["state"], it["delivery_count"]) for it in records]

    def group_offsets(self, group: str) -> dict[TopicPartition, int]:
        """A group's committed offsets."""
        offsets = self.call("group_offsets", group=group)["offsets"]
        return {TopicPartition(it["topic"], it["partition"]): it["offset"] for it in offsets}

    def partition(self, topic: str, partition: int) -> PartitionState:
        """A partition's leader, replicas and offsets."""
        state = self.call("partition", topic=topic, partition=partition)
        state["logs"] = {log["node"]: Log(log["start"], log["end"]) for log in state["logs"]}
        return PartitionState(**state)

    def group_partition(self, group: str) -> TopicPartition:
        """The partition whose leader coordinates a group."""
        return TopicPartition(**self.call("group_partition", group=group))

    def transaction_partition(self, transactional_id: str) -> TopicPartition:
        """The partition whose leader coordinates a transactional id."""
        return TopicPartition(**self.call("transaction_partition", transactional_id=transactional_id))

    def requests(self) -> list[Request]:
        """About the last 10,000 requests of all clients, oldest first."""
        return [Request(**request) for request in self.call("requests")["requests"]]

    def clear_requests(self) -> None:
        """Forgets the requests so far."""
        self.call("clear_requests")

    def client_settings(self, user: str | None = None, *, librdkafka: bool = True) -> dict[str, str]:
        """The address, and any certificate and password, by librdkafka's names or else by Java's."""
        return dict(self.call("client_settings", user=user, librdkafka=librdkafka)["settings"])

    # Nodes

    def stop_node(self, node: int) -> None:
        """Stops a node cleanly, after moving its leaders."""
        self.call("stop_node", node=node)

    def crash_node(self, node: int) -> None:
        """Cuts a node's power: its logs lose what was not synced."""
        self.call("crash_node", node=node)

    def start_node(self, node: int) -> None:
        """Starts a node that is down, at the same address."""
        self.call("start_node", node=node)

    def start_node_on_new_port(self, node: int) -> None:
        """Starts a node that is down at another port, and updates `bootstrap_servers`."""
        self.bootstrap_servers = self.call("start_node_on_new_port", node=node)["bootstrap_servers"]

    def restart_node(self, node: int) -> None:
        """Stops a node cleanly and starts it again."""
        self.call("restart_node", node=node)

    def restart(self) -> None:
        """Stops and starts the whole cluster."""
        self.call("restart")

    def hold_follower(self, node: int) -> None:
        """Keeps a node from copying what its leaders get."""
        self.call("hold_follower", node=node)

    def release_follower(self, node: int) -> None:
        """Lets a node that was held catch up."""
        self.call("release_follower", node=node)

    def move_leader(self, topic: str, partition: int, node: int) -> None:
        """Makes an in-sync replica the leader of a partition."""
        self.call("move_leader", topic=topic, partition=partition, node=node)

    def elect_preferred_leaders(self) -> None:
        """Gives every partition back to its first replica, wherever that is in sync."""
        self.call("elect_preferred_leaders")

    def reassign(self, topic: str, partition: int, nodes: Iterable[int]) -> None:
        """Begins to move a partition to these nodes."""
        self.call("reassign", topic=topic, partition=partition, nodes=list(nodes))

    # The network

    def cut(self, node: int, link: Literal["controller", "nodes", "clients"] | int) -> None:
        """Holds the traffic between a node and those, or another node, until it is healed."""
        self.call("cut", node=node, link=link)

    def isolate(self, node: int) -> None:
        """Cuts a node off from all but its clients. It goes on believing that it leads."""
        self.call("isolate", node=node)

    def freeze(self, node: int) -> None:
        """Cuts every link of a node, as if its process were paused."""
        self.call("freeze", node=node)

    def heal(self, node: int) -> None:
        """Mends every link of a node."""
        self.call("heal", node=node)

    def heal_all(self) -> None:
        """Mends every link."""
        self.call("heal_all")

    # Faults on requests

    def inject(
        self,
        api: str | None = None,
        *,
        topic: str | None = None,
        client_id: str | None = None,
        node: int | None = None,
        after: int = 0,
        times: int | None = None,
        until_released: bool = False,
        error: str | None = None,
        disconnect: bool = False,
        lose_reply: bool = False,
        delay: Duration | None = None,
        hold: bool = False,
        throttle: Duration | None = None,
    ) -> Fault:
        """Makes requests of an API, such as "Produce", fail, stall or lose their reply. It acts once unless told.

        `error` is Kafka's name, such as "NOT_LEADER_OR_FOLLOWER". `hold` delays a request until `release`.
        """
        reply = self.call(
            "inject",
            api=api,
            topic=topic,
            client_id=client_id,
            node=node,
            after=after,
            times=times,
            until_released=until_released,
            error=error,
            disconnect=disconnect,
            lose_reply=lose_reply,
            delay_ms=milliseconds(delay),
            hold=hold,
            throttle_ms=milliseconds(throttle),
        )
        return Fault(reply["fault"])

    def hits(self, fault: Fault) -> int:
        """How many requests a fault has taken."""
        return int(self.call("hits", fault=fault)["hits"])

    def release(self, fault: Fault) -> None:
        """Ends a fault, and lets go of the requests that it holds."""
        self.call("release", fault=fault)

    def cap_version(self, api: str, max_version: int) -> None:
        """Advertises and serves an API only up to this version, as an older broker would."""
        self.call("cap_version", api=api, max_version=max_version)

    def set_registry_available(self, available: bool) -> None:
        """Begins or ends an outage of the Schema Registry, in which it answers 503."""
        self.call("set_registry_available", available=available)

    # Time

    def advance_clock(self, by: Duration) -> None:
        """Moves the broker's clock forward at once. Clients' timers stay as they are."""
        self.call("advance_clock", by_ms=milliseconds(by))

    def run_retention(self) -> None:
        """Deletes the segments that are past retention."""
        self.call("run_retention")

    def run_compaction(self) -> None:
        """Compacts every compacted topic."""
        self.call("run_compaction")


def _is_in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _awaitable(
    method: Callable[Concatenate[Broker, P], R],
) -> Callable[Concatenate["AsyncBroker", P], Coroutine[Any, Any, R]]:
    async def call(self: "AsyncBroker", /, *args: P.args, **kwargs: P.kwargs) -> R:
        outcome: Future[R] = Future()
        outcome.set_running_or_notify_cancel()

        def run() -> None:
            try:
                outcome.set_result(method(self._broker, *args, **kwargs))
            except Exception as error:
                outcome.set_exception(error)

        # In the loop's own executor, a wait that was cancelled would hold up the loop's end until its timeout.
        threading.Thread(target=run, daemon=True).start()
        return await asyncio.wrap_future(outcome)

    call.__name__ = method.__name__
    call.__doc__ = method.__doc__
    return call


class AsyncBroker:
    """A broker's calls as coroutines, from `Broker.aio`. A call that is cancelled still takes effect."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    stop = _awaitable(Broker.stop)
    call = _awaitable(Broker.call)
    report = _awaitable(Broker.report)
    topic = _awaitable(Broker.topic)
    seed = _awaitable(Broker.seed)
    wait_for_records = _awaitable(Broker.wait_for_records)
    wait_for_commit = _awaitable(Broker.wait_for_commit)
    wait_for_zero_lag = _awaitable(Broker.wait_for_zero_lag)
    wait_for_drained = _awaitable(Broker.wait_for_drained)
    wait_for_stable_group = _awaitable(Broker.wait_for_stable_group)
    wait_for_in_sync = _awaitable(Broker.wait_for_in_sync)
    wait_for_replication = _awaitable(Broker.wait_for_replication)
    wait_for_hits = _awaitable(Broker.wait_for_hits)
    records = _awaitable(Broker.records)
    all_records = _awaitable(Broker.all_records)
    replica_records = _awaitable(Broker.replica_records)
    share_records = _awaitable(Broker.share_records)
    group_offsets = _awaitable(Broker.group_offsets)
    partition = _awaitable(Broker.partition)
    group_partition = _awaitable(Broker.group_partition)
    transaction_partition = _awaitable(Broker.transaction_partition)
    requests = _awaitable(Broker.requests)
    clear_requests = _awaitable(Broker.clear_requests)
    client_settings = _awaitable(Broker.client_settings)
    stop_node = _awaitable(Broker.stop_node)
    crash_node = _awaitable(Broker.crash_node)
    start_node = _awaitable(Broker.start_node)
    start_node_on_new_port = _awaitable(Broker.start_node_on_new_port)
    restart_node = _awaitable(Broker.restart_node)
    restart = _awaitable(Broker.restart)
    hold_follower = _awaitable(Broker.hold_follower)
    release_follower = _awaitable(Broker.release_follower)
    move_leader = _awaitable(Broker.move_leader)
    elect_preferred_leaders = _awaitable(Broker.elect_preferred_leaders)
    reassign = _awaitable(Broker.reassign)
    cut = _awaitable(Broker.cut)
    isolate = _awaitable(Broker.isolate)
    freeze = _awaitable(Broker.freeze)
    heal = _awaitable(Broker.heal)
    heal_all = _awaitable(Broker.heal_all)
    inject = _awaitable(Broker.inject)
    hits = _awaitable(Broker.hits)
    release = _awaitable(Broker.release)
    cap_version = _awaitable(Broker.cap_version)
    set_registry_available = _awaitable(Broker.set_registry_available)
    advance_clock = _awaitable(Broker.advance_clock)
    run_retention = _awaitable(Broker.run_retention)
    run_compaction = _awaitable(Broker.run_compaction)
