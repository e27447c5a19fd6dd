"""What programs do with aiokafka beyond the tour. Each case must pass on Apache Kafka and on our broker.

Argument: address. It prints the name of each case that has passed.
"""

import asyncio
import sys
import uuid
from collections.abc import Awaitable, Callable

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete
from aiokafka.structs import OffsetAndMetadata

ADDRESS = sys.argv[1]


def producer(**settings: object) -> AIOKafkaProducer:
    return AIOKafkaProducer(bootstrap_servers=ADDRESS, **settings)


def consumer(*topics: str, **settings: object) -> AIOKafkaConsumer:
    usual = {"auto_offset_reset": "earliest", "enable_auto_commit": False, "heartbeat_interval_ms": 100}
    return AIOKafkaConsumer(*topics, bootstrap_servers=ADDRESS, **(usual | settings))


async def take(reader: AIOKafkaConsumer, count: int) -> list[ConsumerRecord]:
    return [await reader.getone() for _ in range(count)]


async def values(reader: AIOKafkaConsumer, count: int) -> list[bytes]:
    return [record.value for record in await take(reader, count)]


async def fill(topic: str, *wanted: bytes) -> None:
    """Sends to partition 0, with the timestamps 1000, 2000 and so on."""
    async with producer(enable_idempotence=True) as writer:
        for number, value in enumerate(wanted, 1):
            await writer.send_and_wait(topic, value, partition=0, timestamp_ms=number * 1000)


async def until(is_done: Callable[[], bool]) -> None:
    while not is_done():
        await asyncio.sleep(0.02)


async def raises(kind: type[Exception], call: Awaitable[object]) -> None:
    try:
        await call
    except kind:
        return
    raise AssertionError(f"no {kind.__name__}")


async def nulls_headers_and_a_gzip_batch_arrive_as_sent(topic: str, _: AIOKafkaAdminClient) -> None:
    sent = [(None, b"", ()), (b"key", None, (("a", b"1"), ("a", None))), (b"", b"x" * 100_000, ())]
    async with producer(compression_type="gzip") as writer, consumer(topic) as reader:
        batch = writer.create_batch()
        for key, value, headers in sent[:2]:
            batch.append(key=key, value=value, timestamp=None, headers=list(headers))
        await (await writer.send_batch(batch, topic, partition=0))
        await writer.send_and_wait(topic, key=sent[2][0], value=sent[2][1], partition=0)
        assert [(it.key, it.value, it.headers) for it in await take(reader, 3)] == sent


async def each_kind_of_acks_delivers(topic: str, _: AIOKafkaAdminClient) -> None:
    async with consumer(topic) as reader:
        for acks in [1, "all", 0]:
            async with producer(acks=acks) as writer:
                await writer.send_and_wait(topic, str(acks).encode(), partition=0)
                assert await values(reader, 1) == [str(acks).encode()]


async def a_record_that_is_too_large_is_refused(topic: str, _: AIOKafkaAdminClient) -> None:
    async with producer(max_request_size=3_000_000) as writer:
        await raises(errors.MessageSizeTooLargeError, writer.send_and_wait(topic, bytes(2_000_000)))


async def offsets_are_found_by_time_and_sought(topic: str, admin: AIOKafkaAdminClient) -> None:
    await fill(topic, b"a", b"b", b"c")
    at = TopicPartition(topic, 0)
    async with consumer(auto_offset_reset="none") as reader:
        reader.assign([at])
        assert (await reader.offsets_for_times({at: 1500}))[at] == (1, 2000)
        assert (await reader.offsets_for_times({at: 3001}))[at] is None
        assert await admin.delete_records({at: RecordsToDelete(before_offset=1)}) == {at: 1}
        assert (await reader.beginning_offsets([at]), await reader.end_offsets([at])) == ({at: 1}, {at: 3})
        reader.seek(at, 2)
        assert await values(reader, 1) == [b"c"]
        reader.seek(at, 0)
        await raises(errors.OffsetOutOfRangeError, reader.getone())


async def a_group_resumes_at_its_commit(topic: str, _: AIOKafkaAdminClient) -> None:
    await fill(topic, b"a", b"b")
    at = TopicPartition(topic, 0)
    async with consumer(topic, group_id=topic) as reader:
        assert (await values(reader, 1), await reader.committed(at)) == ([b"a"], None)
        await raises(errors.OffsetMetadataTooLargeError, reader.commit({at: OffsetAndMetadata(2, "x" * 5000)}))
        await reader.commit({at: OffsetAndMetadata(1, "note")})
    async with consumer(topic, group_id=topic) as reader:
        assert await values(reader, 1) == [b"b"]


async def members_share_partitions_and_take_them_back(topic: str, admin: AIOKafkaAdminClient) -> None:
    async with consumer(topic, group_id=topic) as first:
        await until(lambda: len(first.assignment()) == 2)
        async with consumer(topic, group_id=topic) as second:
            await until(lambda: len(first.assignment()) == len(second.assignment()) == 1)
            assert first.assignment() != second.assignment()
            [described] = await admin.describe_consumer_groups([topic])
            assert len(described.to_object()["groups"][0]["members"]) == 2
        await until(lambda: len(first.assignment()) == 2)


async def a_static_member_that_returns_has_its_partitions_at_once(topic: str, _: AIOKafkaAdminClient) -> None:
    for _run in range(2):
        async with consumer(topic, group_id=topic, group_instance_id="one", session_timeout_ms=600_000) as member:
            assert len(member.assignment()) == 2


async def a_pattern_finds_a_new_topic(topic: str, admin: AIOKafkaAdminClient) -> None:
    async with consumer(group_id=topic, metadata_max_age_ms=200) as reader:
        reader.subscribe(pattern=f"^{topic}")
        await until(lambda: len(reader.assignment()) == 2)
        await admin.create_topics([NewTopic(f"{topic}-new", 1, 1)])
        await until(lambda: TopicPartition(f"{topic}-new", 0) in reader.assignment())


async def only_committed_records_are_read(topic: str, _: AIOKafkaAdminClient) -> None:
    at = TopicPartition(topic, 0)
    async with producer(transactional_id=topic) as writer, consumer(topic, isolation_level="read_committed") as reader:
        for value, end in [(b"aborted", writer.abort_transaction), (b"committed", writer.commit_transaction)]:
            await writer.begin_transaction()
            sent = await writer.send_and_wait(topic, value, partition=0)
            assert (await reader.end_offsets([at]))[at] <= sent.offset
            await end()
        assert await values(reader, 1) == [b"committed"]
    async with consumer(topic) as reader:
        assert await values(reader, 2) == [b"aborted", b"committed"]


async def offsets_commit_with_their_transaction(topic: str, _: AIOKafkaAdminClient) -> None:
    at = TopicPartition(topic, 0)
    async with producer(transactional_id=topic) as writer, consumer(group_id=topic) as reader:
        for offset, end in [(5, writer.commit_transaction), (9, writer.abort_transaction)]:
            await writer.begin_transaction()
            await writer.send_offsets_to_transaction({at: offset}, topic)
            await end()
            while await reader.committed(at) != 5:
                await asyncio.sleep(0.02)


async def a_replaced_producer_is_fenced(topic: str, _: AIOKafkaAdminClient) -> None:
    async with producer(transactional_id=topic) as old:
        await old.begin_transaction()
        await old.send_and_wait(topic, b"old", partition=0)
        async with producer(transactional_id=topic) as new, new.transaction():
            await new.send_and_wait(topic, b"new", partition=0)
        await raises(errors.ProducerFenced, old.commit_transaction())
    async with consumer(topic, isolation_level="read_committed") as reader:
        assert await values(reader, 1) == [b"new"]


CASES = [
    nulls_headers_and_a_gzip_batch_arrive_as_sent,
    each_kind_of_acks_delivers,
    a_record_that_is_too_large_is_refused,
    offsets_are_found_by_time_and_sought,
    a_group_resumes_at_its_commit,
    members_share_partitions_and_take_them_back,
    a_static_member_that_returns_has_its_partitions_at_once,
    a_pattern_finds_a_new_topic,
    only_committed_records_are_read,
    offsets_commit_with_their_transaction,
    a_replaced_producer_is_fenced,
]


async def main() -> None:
    admin = AIOKafkaAdminClient(bootstrap_servers=ADDRESS)
    await admin.start()
    for case in CASES:
        topic = f"aiokafka-{uuid.uuid4()}"
        async with asyncio.timeout(100):
            await admin.create_topics([NewTopic(topic, 2, 1, topic_configs={"retention.ms": "-1"})])
            # Kafka's node learns of a topic a moment after its controller has answered.
            while topic not in await admin.list_topics():
                await asyncio.sleep(0.02)
            await case(topic, admin)
        print(case.__name__, flush=True)
    await admin.close()


asyncio.run(main())
