use std::{
    collections::BTreeSet,
    time::{Duration, UNIX_EPOCH},
};

use futures::future::join_all;
use ottla::{
    Client, Compression, ErrorCode, ErrorKind, Keyless, OffsetReset, Payload, Record, TimestampType,
    admin::{OffsetQuery, Resource, SettingChanges},
};
use ottla_protocol::messages::produce::ProduceRequest;
use ottla_transport::EndpointParts;

use crate::{Inspector, Tap, Target, take, values};

/// The example that the API was designed around.
pub async fn the_main_job(target: &Target) {
    async fn bill(key: Option<&[u8]>, value: Option<&[u8]>) -> ottla::Result<()> {
        assert!(matches!((key, value), (Some(b"k"), Some(b"v")) | (None, Some(b"body"))));
        Ok(())
    }
    let job = async {
        let body = b"body".to_vec();
        let client = Client::connect(&target.endpoint).await?;

        let producer = client.producer().set("compression.type", "lz4").build().await?;
        let stored = producer.send(Record::to("orders").key("k").value("v")).await?;
        let delivery = producer.enqueue(Record::to("orders").value(&body)).await?;
        producer.flush().await?;

        let mut consumer = client
            .consumer()
            .group("billing")
            .subscribe(["orders"])
            .auto_offset_reset(OffsetReset::Earliest)
            .build()
            .await?;
        let records = consumer.poll().await?;
        for record in &records {
            bill(record.key(), record.value()).await?;
        }
        consumer.commit(&records).await?;
        consumer.close().await?;
        Ok::<_, ottla::Error>((stored.partition(), stored.offset(), delivery.await?.offset(), records.len()))
    };
    assert_eq!(job.await.unwrap(), (0, 0, 1, 2));
    assert_eq!(Inspector::connect(&target.endpoint).await.committed("billing", "orders", 0).await, Some(2));
}

pub async fn null_empty_headers_and_timestamps_arrive_as_sent_and_as_copied(target: &Target) {
    target.create(2, &[("retention.ms", "-1")]).await;
    let producer = target.producer(&[]).await;
    let headers = [("b", None), ("a", Some(&b""[..])), ("b", Some(b"2")), ("", Some(b"x")), ("é", None)];
    let full = target.record().partition(0).key("").value(Payload::NULL).timestamp_ms(1234);
    let stored =
        producer.send(headers.iter().fold(full, |record, (key, value)| record.header(*key, *value))).await.unwrap();
    assert_eq!(stored.timestamp_ms(), 1234);
    let stamped = producer.send(target.record().partition(0).value("")).await.unwrap();

    for original in target.contents(0).await {
        producer.send(target.record().copy_from(&original).partition(1)).await.unwrap();
    }
    for partition in [0, 1] {
        let [tombstone, empty] = &target.contents(partition).await[..] else { panic!("two were sent") };
        assert_eq!((tombstone.key(), tombstone.value(), tombstone.timestamp_ms()), (Some(&b""[..]), None, 1234));
        assert_eq!(tombstone.headers().map(|header| (header.key(), header.value())).collect::<Vec<_>>(), headers);
        assert_eq!((empty.key(), empty.value(), empty.headers().len()), (None, Some(&b""[..]), 0));
        assert_eq!((empty.timestamp_ms(), empty.timestamp_type()), (stamped.timestamp_ms(), TimestampType::CreateTime));
        assert_eq!((empty.topic(), empty.partition(), empty.offset()), (&*target.topic, partition, 1));
    }
}

pub async fn a_seek_to_the_time_of_a_send_finds_its_record(target: &Target) {
    target.create(1, &[]).await;
    let producer = target.producer(&[]).await;
    let parts = EndpointParts::of(target.endpoint.clone());
    // In memory the time of day follows the paused clock.
    let now_ms = || match parts.connector {
        Some(_) => parts.clock.now_ms(),
        None => UNIX_EPOCH.elapsed().unwrap().as_millis() as i64,
    };
    for _ in 0..20 {
        tokio::time::sleep(Duration::from_millis(2)).await;
        let noted_ms = now_ms();
        let stored = producer.send(target.record()).await.unwrap();
        let query = [((&*target.topic, 0), OffsetQuery::TimestampMs(noted_ms))];
        let found = target.client.admin().list_offsets(query).await.all().unwrap();
        assert_eq!(found.into_values().next().unwrap().offset(), Some(stored.offset()));
    }
}

pub async fn log_append_time_replaces_the_producers_timestamp(target: &Target) {
    target.create(1, &[("message.timestamp.type", "LogAppendTime")]).await;
    let stored = target.producer(&[]).await.send(target.record().value("v").timestamp_ms(5)).await.unwrap();
    let record = target.contents(0).await.remove(0);
    assert!(stored.timestamp_ms() > 1_700_000_000_000);
    assert_eq!((record.timestamp_ms(), record.timestamp_type()), (stored.timestamp_ms(), TimestampType::LogAppendTime));
}

pub async fn batches_of_several_blocks_round_trip_in_every_codec_and_level(target: &Target) {
    use Compression::{Gzip, Lz4, Snappy, Zstd};
    let codecs =
        [(Compression::None, -1), (Gzip, -1), (Gzip, 1), (Snappy, -1), (Lz4, -1), (Lz4, 3), (Zstd, -1), (Zstd, 7)];
    target.create(codecs.len() as i32, &[]).await;
    for (partition, (codec, level)) in (0..).zip(codecs) {
        let builder = target.client.producer().compression(codec).compression_level(level);
        let producer = builder.batch_size(500_000).linger(Duration::from_secs(100)).build().await.unwrap();
        for number in 0..200 {
            producer.enqueue(target.record().partition(partition).value(format!("{number:1000}"))).await.unwrap();
        }
        producer.close().await.unwrap();
        assert_eq!(values(&target.contents(partition).await), Vec::from_iter(0..200), "{codec}");
        let [batch] = Inspector::connect(&target.endpoint).await.batches(&target.topic, partition).await[..] else {
            panic!("one batch")
        };
        assert_eq!(
            (batch.attributes.compression().unwrap(), batch.size() < 100_000),
            (codec, codec != Compression::None)
        );
    }
}

pub async fn lesser_acks_deliver_in_order_without_idempotence(target: &Target) {
    target.create(3, &[]).await;
    for (partition, acks) in (0..).zip(["all", "1", "0"]) {
        // Without acks, a write that comes before the partition is ready would be lost with no word.
        target.fill(partition, 0..1).await;
        let producer = target.producer(&[("acks", acks), ("batch.size", "200")]).await;
        let first = producer.send(target.record().partition(partition).value("1")).await.unwrap();
        assert_eq!(first.offset(), if acks == "0" { -1 } else { 1 });
        for number in 2..300 {
            producer.enqueue(target.record().partition(partition).value(number.to_string())).await.unwrap();
        }
        producer.close().await.unwrap();
        let records = take(&mut target.reader([partition]).build().await.unwrap(), 300).await;
        assert_eq!(values(&records), Vec::from_iter(0..300));
        let last = Inspector::connect(&target.endpoint).await.batches(&target.topic, partition).await.pop().unwrap();
        assert_eq!(last.producer_id >= 0, acks == "all");
    }
}

pub async fn twenty_concurrent_sends_get_twenty_offsets(target: &Target) {
    target.create(1, &[]).await;
    let producer = target.producer(&[("batch.size", "0")]).await;
    let tasks = (0..20).map(|number: i64| {
        let (producer, topic) = (producer.clone(), target.topic.clone());
        tokio::spawn(async move {
            (producer.send(Record::to(topic).value(number.to_string())).await.unwrap().offset(), number)
        })
    });
    let acknowledged: BTreeSet<_> = join_all(tasks).await.into_iter().map(Result::unwrap).collect();
    assert_eq!(acknowledged, (0..).zip(values(&target.contents(0).await)).collect());
    assert_eq!(acknowledged.len(), 20);
}

pub async fn a_record_too_large_for_its_topic_fails_alone(target: &Target) {
    target.create(1, &[("max.message.bytes", "2000")]).await;
    let producer = target.producer(&[("batch.size", "20000"), ("linger.ms", "100000")]).await;
    let mut deliveries = Vec::new();
    for number in 0..400 {
        let width = if number == 150 { 3000 } else { 100 };
        deliveries.push(producer.enqueue(target.record().value(format!("{number:width$}"))).await.unwrap());
    }
    let (_, mut outcomes) = tokio::join!(producer.flush(), join_all(deliveries));
    let error = outcomes.remove(150).unwrap_err();
    assert_eq!((error.kind(), error.may_have_been_written()), (ErrorKind::RecordTooLarge, false), "{error}");
    assert_eq!(outcomes.into_iter().map(|stored| stored.unwrap().offset()).collect::<Vec<_>>(), Vec::from_iter(0..399));
    assert_eq!(values(&target.contents(0).await), Vec::from_iter((0..400).filter(|number| *number != 150)));
    producer.close().await.unwrap();
}

/// Replaces the next `count` answers to a write with one that leaves open whether the batch was stored.
fn cast_doubt(tap: &Tap, mut count: usize) {
    tap.rewrite::<ProduceRequest>(move |response| {
        if count > 0 {
            count -= 1;
            response.responses[0].partition_responses[0].error_code = ErrorCode::NOT_LEADER_OR_FOLLOWER;
        }
    });
}

/// A producer behind `tap` that sends only when it is flushed, and that has stored one record in `partition`.
async fn lingering_producer(target: &Target, tap: &Tap, partition: i32) -> ottla::Producer {
    let producer = tap.client().build().await.unwrap().producer().linger(Duration::from_secs(100));
    let producer = producer.build().await.unwrap();
    producer.enqueue(target.record().partition(partition).value("-1")).await.unwrap();
    producer.flush().await.unwrap();
    producer
}

pub async fn a_record_too_large_fails_alone_even_after_an_attempt_that_may_have_stored_its_batch(target: &Target) {
    target.create(4, &[("max.message.bytes", "1000")]).await;
    for (partition, culprits) in (0..).zip([&[0][..], &[0, 1], &[3], &[7]]) {
        let tap = Tap::new(&target.endpoint);
        let producer = lingering_producer(target, &tap, partition).await;
        cast_doubt(&tap, 1);
        let deliveries = (0..8).map(|number| {
            let width = if culprits.contains(&number) { 2000 } else { 1 };
            producer.try_enqueue(target.record().partition(partition).value(format!("{number:width$}"))).unwrap()
        });
        let (outcomes, _) = tokio::join!(biased; join_all(deliveries), producer.flush());
        for (number, outcome) in (0..).zip(outcomes) {
            let expected = culprits.contains(&number).then_some(ErrorKind::RecordTooLarge);
            assert_eq!(outcome.err().map(|error| error.kind()), expected, "record {number} beside {culprits:?}");
        }
        let innocent = (-1..8).filter(|number| !culprits.contains(number));
        assert_eq!(values(&target.contents(partition).await), Vec::from_iter(innocent));
    }
}

pub async fn a_batch_that_was_stored_before_the_limit_fell_is_not_stored_again_in_pieces(target: &Target) {
    target.create(1, &[]).await;
    let tap = Tap::new(&target.endpoint);
    let producer = lingering_producer(target, &tap, 0).await;
    cast_doubt(&tap, usize::MAX);
    for number in 0..20 {
        // Under the new limit, the first record is too large even alone.
        let width = if number == 0 { 2000 } else { 100 };
        producer.enqueue(target.record().value(format!("{number:width$}"))).await.unwrap();
    }
    let lower_the_limit = async {
        take(&mut target.reader([0]).build().await.unwrap(), 21).await;
        let changes = SettingChanges::new().set("max.message.bytes", 1000);
        target.client.admin().alter_settings(Resource::topic(&target.topic), changes).await.unwrap();
        // A log takes on the new limit a moment after its broker shows it.
        tap.rewrite::<ProduceRequest>(|response| {
            let code = &mut response.responses[0].partition_responses[0].error_code;
            if code.is_ok() {
                *code = ErrorCode::NOT_LEADER_OR_FOLLOWER;
            }
        });
    };
    tokio::join!(producer.flush(), lower_the_limit).0.unwrap_err();
    assert!(producer.take_failures().iter().all(|failure| failure.error().may_have_been_written()));

    cast_doubt(&tap, 0);
    producer.enqueue(target.record().value("20")).await.unwrap();
    producer.close().await.unwrap();
    assert_eq!(values(&target.contents(0).await), Vec::from_iter(-1..=20));
}

pub async fn a_record_that_the_broker_finds_invalid_fails_alone(target: &Target) {
    target.create(1, &[("cleanup.policy", "compact")]).await;
    let producer = target.producer(&[("linger.ms", "100000"), ("compression.type", "zstd")]).await;
    for number in 0..9 {
        let key = (number != 4).then(|| number.to_string());
        producer.enqueue(target.record().key(key).value(number.to_string())).await.unwrap();
    }
    assert_eq!(producer.flush().await.unwrap_err().code(), Some(ErrorCode::INVALID_RECORD));
    assert_eq!(producer.take_failures().iter().map(|failure| failure.records()).collect::<Vec<_>>(), [1]);
    assert_eq!(values(&target.contents(0).await), [0, 1, 2, 3, 5, 6, 7, 8]);
}

pub async fn round_robin_is_even_in_each_of_two_alternating_topics(target: &Target) {
    target.create(4, &[]).await;
    let topics = [target.topic.clone(), target.create_other(4).await];
    let keyless = target.client.producer().keyless(Keyless::RoundRobin).batch_size(0);
    let javas =
        target.client.producer().set("partitioner.class", "org.apache.kafka.clients.producer.RoundRobinPartitioner");
    for (builder, key) in [(keyless, None), (javas, Some("always the same"))] {
        let producer = builder.build().await.unwrap();
        let mut counts = [[0; 4]; 2];
        for turn in 0..24 {
            let stored = producer.send(Record::to(&topics[turn % 2]).key(key)).await.unwrap();
            counts[turn % 2][stored.partition() as usize] += 1;
        }
        assert_eq!(counts, [[3; 4]; 2]);
    }
}

pub async fn try_enqueue_keeps_order_with_records_taken_before_the_topic_is_known(target: &Target) {
    target.create(1, &[]).await;
    let producer = target.producer(&[]).await;
    let mut deliveries: Vec<_> =
        (0..50).map(|number| producer.try_enqueue(target.record().value(number.to_string())).unwrap()).collect();
    deliveries.push(producer.enqueue(target.record().value("50")).await.unwrap());
    producer.flush().await.unwrap();
    assert_eq!(values(&target.contents(0).await), Vec::from_iter(0..=50));
    assert_eq!(
        join_all(deliveries).await.into_iter().map(|stored| stored.unwrap().offset()).collect::<Vec<_>>(),
        Vec::from_iter(0..=50)
    );
}
