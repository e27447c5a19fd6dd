//! The typed producer and consumer.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use futures::FutureExt;
use ottla::{DeadLetters, Record};
use ottla_broker::Broker;
use ottla_codecs::{
    Binary, Codecs, Context, Encode, Error, ErrorKind, Json, Long, Part, Protobuf, TypedEvent, TypedRecord,
    TypedRecords, Utf8,
};
use ottla_codecs_tests::{Order, assert_fails, framed, order};

use crate::world::World;

fn ids(records: &TypedRecords<String, Order>) -> Vec<i64> {
    records.iter().map(|record| record.as_ref().unwrap().value().unwrap().id).collect()
}

#[tokio::test(start_paused = true)]
async fn a_record_keeps_its_parts_and_null_differs_from_empty() {
    let (world, codecs) = (World::start().await, Codecs::new(Utf8, Protobuf::<Order>::new()));
    let producer = codecs.producer(world.producer.clone());
    let (key, full, empty) = (String::from("k"), order(1), Order::default());
    let record = || TypedRecord::to("orders").partition(1);
    producer.enqueue(record().key(&key).value(&full).header("trace", "t").timestamp_ms(77)).await.unwrap();
    producer.try_enqueue(record().key("").value(&empty)).unwrap();
    world.producer.enqueue(codecs.encode(record().key("gone")).await.unwrap()).await.unwrap();
    producer.enqueue(record().optional_key(None::<&str>).value(&full)).await.unwrap();
    producer.flush().await.unwrap();

    let records = codecs.consumer(world.member().build().await.unwrap()).poll().await.unwrap();
    let records: Vec<_> = records.into_iter().map(Result::unwrap).collect();
    let pairs: Vec<_> = records.iter().map(|record| (record.key().map(String::as_str), record.value())).collect();
    assert_eq!(pairs, [(Some("k"), Some(&full)), (Some(""), Some(&empty)), (Some("gone"), None), (None, Some(&full))]);
    assert_eq!((records[0].partition(), records[0].timestamp_ms(), records[0].headers().count()), (1, 77, 1));
    assert_eq!((records[1].raw().value(), records[2].raw().value()), (Some(&[][..]), None));
}

#[tokio::test(start_paused = true)]
async fn a_bad_record_stands_alone_and_can_be_dead_lettered() {
    let world = World::start().await;
    world.send_orders(0, [1]).await;
    world.send_raw(b"not avro").await;
    world.send_raw(&framed(999, b"")).await;
    world.producer.send(Record::to("orders").partition(0).key([0xff])).await.unwrap();
    world.send_orders(0, [2]).await;

    let mut consumer = world.orders().consumer(world.member().build().await.unwrap());
    let records = consumer.poll().await.unwrap();
    let good: Vec<_> = records.iter().flatten().map(|record| record.value().unwrap().id).collect();
    let bad: Vec<_> = records.iter().filter_map(|record| record.as_ref().err()).collect();
    let summary: Vec<_> = bad.iter().map(|bad| (bad.offset(), bad.part(), bad.cause().kind())).collect();
    assert_eq!(good, [1, 2]);
    let (decode, not_found) = (ErrorKind::Decode, ErrorKind::NotFound);
    assert_eq!(summary, [(1, Part::Value, decode), (2, Part::Value, not_found), (3, Part::Key, decode)]);
    assert_eq!((bad[0].topic(), bad[0].partition(), bad[0].value()), ("orders", 0, Some(&b"not avro"[..])));

    DeadLetters::new(world.producer.clone(), "out").send(bad[0], bad[0]).await.unwrap();
    consumer.commit(&records).await.unwrap();
    let letter = world.read("out").await.remove(0);
    let cause = letter.headers().last().unwrap().value().map(String::from_utf8_lossy).unwrap();
    assert!(cause.starts_with("cannot decode the value of orders-0 at offset 1: it is not in the schema"), "{cause}");
    assert_eq!((letter.value(), world.committed().await), (Some(&b"not avro"[..]), 5));
}

#[tokio::test(start_paused = true)]
async fn an_outage_fails_the_poll_and_neither_loses_nor_commits_its_records() {
    let world = World::start().await;
    world.send_raw(b"bad").await;
    world.send_orders(0, 1..=3).await;
    let mut consumer = world.orders().consumer(world.member().build().await.unwrap());
    world.registry.set_available(false);
    for _ in 0..20 {
        let error = consumer.poll().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Unavailable && error.is_retriable(), "{error:?}");
    }
    assert_eq!(world.committed().await, 0);

    world.registry.set_available(true);
    let records = consumer.poll().await.unwrap();
    assert_eq!(records.iter().map(Result::is_ok).collect::<Vec<_>>(), [false, true, true, true]);
    drop(records);
    assert!(consumer.poll_timeout(Duration::from_secs(10)).await.unwrap().is_empty());
    assert_eq!(world.committed().await, 4);
}

#[tokio::test(start_paused = true)]
async fn closing_in_an_outage_leaves_the_records_for_the_next_member() {
    let world = World::start().await;
    world.send_orders(0, 1..=3).await;
    let mut consumer = world.orders().consumer(world.member().build().await.unwrap());
    world.registry.set_available(false);
    consumer.poll().await.unwrap_err();
    consumer.close().await.unwrap();
    world.registry.set_available(true);
    let mut consumer = world.orders().consumer(world.member().build().await.unwrap());
    assert_eq!(ids(&consumer.poll().await.unwrap()), [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_poll_that_is_cancelled_at_every_await_gives_each_record_once() {
    let world = World::start().await;
    world.send_orders(0, 0..10).await;
    let before = world.registry.request_count();
    let mut consumer = world.orders().consumer(world.member().set("max.poll.records", "4").build().await.unwrap());
    let (mut seen, mut cancelled_in_a_lookup) = (Vec::new(), 0);
    while seen.len() < 10 {
        match consumer.poll().now_or_never() {
            Some(records) => seen.extend(ids(&records.unwrap())),
            None => cancelled_in_a_lookup += usize::from(seen.is_empty() && world.registry.request_count() > before),
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    assert_eq!(seen, Vec::from_iter(0..10));
    assert!(cancelled_in_a_lookup > 0);
    assert_eq!(world.registry.request_count() - before, 3, "the schema and its two references");
}

#[tokio::test(start_paused = true)]
async fn a_seek_voids_the_records_that_wait_in_its_partition_alone() {
    let world = World::start().await;
    world.send_orders(0, 0..3).await;
    world.send_orders(1, 10..12).await;
    let mut consumer = world.orders().consumer(world.member().build().await.unwrap());
    assert!(matches!(consumer.next_event().await.unwrap(), TypedEvent::Assigned(_)));
    tokio::time::sleep(Duration::from_secs(1)).await;
    world.registry.set_available(false);
    let error = consumer.poll().await.unwrap_err();
    assert_eq!((error.partition().map(ottla::TopicPartition::topic), error.offset()), (Some("orders"), Some(0)));
    consumer.seek(("orders", 0), 2).await.unwrap();
    world.registry.set_available(true);

    let records = consumer.poll().await.unwrap();
    assert_eq!(ids(&records), [10, 11]);
    consumer.commit(&records).await.unwrap();
    assert_eq!(ids(&consumer.poll().await.unwrap()), [2]);
}

#[tokio::test(start_paused = true)]
async fn records_that_wait_past_the_poll_interval_are_not_given_twice() {
    let world = World::start().await;
    world.send_orders(0, 0..3).await;
    // With max.poll.records unset, the poll after a slow one would be smaller.
    let member = world.member().set("max.poll.interval.ms", "10000").set("max.poll.records", 500);
    let mut consumer = world.orders().consumer(member.build().await.unwrap());
    world.registry.set_available(false);
    consumer.poll().await.unwrap_err();
    tokio::time::sleep(Duration::from_secs(30)).await;
    world.registry.set_available(true);

    assert!(matches!(consumer.next_event().await.unwrap(), TypedEvent::Lost(_)));
    assert_eq!(ids(&consumer.poll().await.unwrap()), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_cannot_be_encoded_is_not_sent() {
    let world = World::start().await;
    let producer = world.orders().producer(world.producer.clone());
    let value = order(1);
    let record = TypedRecord::to("out").value(&value);
    assert_fails(producer.try_enqueue(record.clone()), ErrorKind::NotReady, "call prepare");
    world.registry.set_available(false);
    assert_fails(producer.send(record.clone()).await, ErrorKind::Unavailable, "cannot encode a value for out");
    producer.send(TypedRecord::to("out").key("a tombstone needs no schema")).await.unwrap();
    assert_eq!(world.read("out").await.len(), 1);

    world.registry.set_available(true);
    let codecs = world.orders();
    codecs.prepare("out").await.unwrap();
    codecs.producer(world.producer.clone()).try_enqueue(record).unwrap().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_clients_own_error_is_kept() {
    let world = World::start().await;
    let producer = Codecs::new(Long, Binary).producer(world.producer.clone());
    let error = producer.send(TypedRecord::to("out").key(&1).value(&vec![0; 2 << 20])).await.unwrap_err();
    assert_eq!(error.kafka().map(ottla::Error::kind), Some(ottla::ErrorKind::RecordTooLarge));
}

#[tokio::test(start_paused = true)]
async fn enqueueing_allocates_nothing_for_each_record() {
    let (world, value) = (World::start().await, order(1));
    let producer = Codecs::new(Utf8, Json::<Order>::new()).producer(world.producer.clone());
    let record = || TypedRecord::to("out").key("k").value(&value);
    producer.send(record()).await.unwrap();
    let enqueue = || tokio::task::coop::unconstrained(producer.enqueue(record())).now_or_never().unwrap().unwrap();
    let allocations = allocation_counter::measure(|| (0..1000).for_each(|_| drop(enqueue()))).count_total;
    assert!(allocations < 100, "{allocations}");
}

#[tokio::test(start_paused = true)]
async fn producers_and_consumers_can_move_to_other_tasks() {
    let world = World::start().await;
    let producer = world.orders().producer(world.producer.clone());
    let mut consumer = world.orders().consumer(world.member().build().await.unwrap());
    tokio::spawn(async move { producer.send(TypedRecord::to("orders").key("k").value(&order(7))).await.unwrap() });
    let polling = tokio::spawn(async move {
        let mut records = consumer.poll().await.unwrap();
        let values: Vec<_> = records.drain().map(|record| record.unwrap().into_parts().1).collect();
        consumer.commit(&records).await.unwrap();
        values
    });
    assert_eq!(polling.await.unwrap(), [Some(order(7))]);
}

#[tokio::test(start_paused = true)]
async fn records_that_wait_are_still_given_after_their_log_is_truncated() {
    let builder = Broker::builder().nodes(2).set("default.replication.factor", 2);
    let world = World::on(builder.set("unclean.leader.election.enable", true).start().await.unwrap()).await;
    let (broker, leader) = (&world.broker, 1);
    broker.move_leader(("orders", 0), leader).await.unwrap();
    world.send_orders(0, [0]).await;
    broker.hold_follower(2).unwrap();
    world.send_orders(0, [1]).await;
    broker.wait_for_in_sync(("orders", 0), [leader]).await.unwrap();
    let plain = world.client.consumer().assign([("orders", 0)]).auto_offset_reset(ottla::OffsetReset::Earliest);
    let mut consumer = world.orders().consumer(plain.build().await.unwrap());
    world.registry.set_available(false);
    consumer.poll().await.unwrap_err();

    broker.crash_node(leader).await.unwrap();
    broker.release_follower(2).unwrap();
    tokio::time::sleep(Duration::from_secs(60)).await;
    world.registry.set_available(true);
    let TypedEvent::Records(records) = consumer.next_event().await.unwrap() else { panic!("the records were dropped") };
    assert_eq!(ids(&records), [0, 1]);
    assert!(matches!(consumer.next_event().await.unwrap(), TypedEvent::Skipped(skipped) if skipped.to_offset() == 1));
}

#[tokio::test(start_paused = true)]
async fn what_no_typed_iterator_yielded_comes_again() {
    let world = World::start().await;
    world.send_orders(0, 1..=6).await;
    let mut consumer = world.orders().consumer(world.member().build().await.unwrap());
    let id =
        |record: Option<&ottla_codecs::Received<String, Order>>| record.unwrap().as_ref().unwrap().value().unwrap().id;
    assert_eq!(id(consumer.poll().await.unwrap().iter().next()), 1);
    assert_eq!(id(consumer.poll().await.unwrap().into_iter().next().as_ref()), 2);
    assert_eq!(id(consumer.poll().await.unwrap().drain().next().as_ref()), 3);
    consumer.poll().await.unwrap().retry();

    let records = consumer.poll().await.unwrap();
    tokio::spawn(async move { records.iter().flatten().next().unwrap().ack() }).await.unwrap();
    assert!(consumer.poll().await.unwrap_err().to_string().contains("ack()"));
    let records = consumer.poll().await.unwrap();
    assert_eq!(ids(&records), [5, 6]);
    tokio::spawn(async move { records.ack() }).await.unwrap();
    consumer.close().await.unwrap();
    assert_eq!(world.committed().await, 6);
}

/// Text, from a codec whose first preparations are the slowest.
#[derive(Default)]
struct SlowStart {
    preparations: AtomicU64,
    is_ready: AtomicBool,
}

#[async_trait::async_trait]
impl Encode for SlowStart {
    type Value = str;

    fn encode(&self, context: Context<'_>, value: &str, out: &mut Vec<u8>) -> ottla_codecs::Result<()> {
        if self.is_ready.load(SeqCst) { Utf8.encode(context, value, out) } else { Err(Error::not_ready()) }
    }

    async fn prepare_to_encode(&self, _: Context<'_>) -> ottla_codecs::Result<()> {
        tokio::time::sleep(Duration::from_millis(1000 - self.preparations.fetch_add(1, SeqCst))).await;
        self.is_ready.store(true, SeqCst);
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn joined_sends_keep_their_order_while_a_codec_prepares() {
    let world = World::start().await;
    let producer = Codecs::new(Utf8, SlowStart::default()).producer(world.producer.clone());
    let numbers = Vec::from_iter((0..300).map(|number| number.to_string()));
    let sends = numbers.iter().map(|number| producer.send(TypedRecord::to("orders").partition(0).value(number)));
    let stored = futures::future::try_join_all(sends).await.unwrap();
    assert_eq!(Vec::from_iter(stored.iter().map(ottla::Stored::offset)), Vec::from_iter(0..300));
}
