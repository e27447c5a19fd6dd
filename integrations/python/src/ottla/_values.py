"""What the calls take and return, and its form in JSON."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any, Literal, NamedTuple, NewType

Settings = Mapping[str, str | int | float | bool]
Duration = float | timedelta
"""A number is seconds."""

Fault = NewType("Fault", int)
"""The id of an injected fault."""


@dataclass(frozen=True)
class Seed:
    """A record to store. Text is stored as UTF-8, and a value of None makes a tombstone."""

    value: str | bytes | None
    _: KW_ONLY
    key: str | bytes | None = None
    headers: Mapping[str, str | bytes] | Sequence[tuple[str, str | bytes]] = ()
    partition: int | None = None
    timestamp_ms: int | None = None


@dataclass(frozen=True)
class Record:
    """A record as a consumer would read it."""

    partition: int
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


@dataclass(frozen=True)
class ShareRecord:
    """A record, and what has become of it in one share group."""

    record: Record
    state: Literal["available", "acquired", "acknowledged", "archiving", "archived", "passed"]
    delivery_count: int


class TopicPartition(NamedTuple):
    topic: str
    partition: int


@dataclass(frozen=True)
class Log:
    """The first offset in one replica's log, and the one after its last."""

    start: int
    end: int


@dataclass(frozen=True)
class PartitionState:
    """Where a partition is and how far it goes. `logs` has each replica that runs, by node."""

    leader: int | None
    leader_epoch: int
    replicas: list[int]
    in_sync_replicas: list[int]
    high_watermark: int | None
    logs: dict[int, Log]


@dataclass(frozen=True)
class Request:
    """A request that the broker has seen. `api` is Kafka's name, such as "Produce"."""

    api: str
    version: int
    node: int
    client_id: str | None
    topics: list[str]


def milliseconds(duration: Duration | None) -> int | None:
    if duration is None:
        return None
    return round(1000 * (duration.total_seconds() if isinstance(duration, timedelta) else duration))


def encode_seeds(records: Iterable[Seed | str | bytes]) -> list[dict[str, object]]:
    # Iterating over one of these would store each letter, or each key, as a record.
    if isinstance(records, str | bytes | Mapping):
        raise TypeError(f"records must be a list of str, bytes or Seed, not a {type(records).__name__}")
    return [encode_seed(record if isinstance(record, Seed) else Seed(record)) for record in records]


def encode_seed(seed: Seed) -> dict[str, object]:
    headers = seed.headers.items() if isinstance(seed.headers, Mapping) else seed.headers
    return {
        "key": encode_data(seed.key),
        "value": encode_data(seed.value),
        "headers": [{"key": key, "value": encode_data(value)} for key, value in headers],
        "partition": seed.partition,
        "timestamp_ms": seed.timestamp_ms,
    }


def encode_data(data: str | bytes | None) -> object:
    if data is None or isinstance(data, str):
        return data
    if not isinstance(data, bytes | bytearray):
        raise TypeError(f"a key or value must be str, bytes or None, not {type(data).__name__}: serialize it first")
    return {"base64": base64.b64encode(data).decode()}


def decode_data(data: str | dict[str, str] | None) -> bytes | None:
    if isinstance(data, dict):
        return base64.b64decode(data["base64"])
    return None if data is None else data.encode()


def decode_records(reply: dict[str, Any]) -> list[Record]:
    return [decode_record(record) for record in reply["records"]]


def decode_record(record: dict[str, Any]) -> Record:
    return Record(
        partition=record["partition"],
        offset=record["offset"],
        timestamp_ms=record["timestamp_ms"],
        key=decode_data(record["key"]),
        value=decode_data(record["value"]),
        headers=[(header["key"], decode_data(header["value"])) for header in record["headers"]],
    )
