//! Our client reading the message formats v0 and v1, as Kafka 2.8 and 3.9 write them.

use ottla::{
    IsolationLevel, OwnedRecord, TimestampType,
    admin::{Resource, SettingChanges},
};
use ottla_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic};
use ottla_tests::{Inspector, Target, take};

use crate::{outside::kafka_version, own_kafka::OwnKafka};

/// Each `message.format.version`, at the index of the magic byte that it selects.
const FORMATS: [&str; 3] = ["0.9.0", "0.10.2", "2.8"];
const CODECS: [&str; 4] = ["none", "gzip", "snappy", "lz4"];
/// Enough for a wrapper of several compression blocks.
const RECORDS: i64 = 300;

fn key(offset: i64) -> Option<String> {
    (offset % 3 > 0).then(|| "k".repeat(offset as usize % 3 - 1))
}

fn value(offset: i64) -> Option<String> {
    (offset % 7 > 0).then(|| format!("{offset:0>500}"))
}

/// Sends the records from `first` on, which Kafka converts to the topic's format.
async fn write(target: &Target, codec: &str, first: i64) {
    let settings = [
        ("enable.idempotence", "false"),
        ("compression.type", codec),
        ("batch.size", "500000"),
        ("linger.ms", "60000"),
    ];
    let producer = target.producer(&settings).await;
    for offset in first..first + RECORDS {
        let record = target.record().key(key(offset)).value(value(offset)).timestamp_ms(1000 + offset);
        producer.enqueue(record).await.unwrap();
    }
    producer.close().await.unwrap();
}

/// The magic byte and the codec of what Kafka sends for an offset.
async fn stored_as(target: &Target, fetch_offset: i64) -> (usize, usize) {
    let partitions = vec![FetchPartition { fetch_offset, partition_max_bytes: 1 << 20, ..Default::default() }];
    let topics = vec![FetchTopic { topic: target.topic.clone(), partitions, ..Default::default() }];
    let request = FetchRequest { topics, ..Default::default() };
    let mut response = Inspector::connect(&target.endpoint).await.call(&request, 11).await;
    let bytes = response.responses.remove(0).partitions.remove(0).records.unwrap();
    let attributes = if bytes[16] == 2 { bytes[22] } else { bytes[17] };
    (bytes[16].into(), (attributes & 7).into())
}

/// Kafka applies a topic's new settings some time after it has answered, and applies such changes in order. So the
/// target has the new format once the probe, which is changed after it, has.
async fn set_format(target: &Target, probe: &Target, magic: usize) {
    for topic in [&target.topic, &probe.topic] {
        let change = SettingChanges::new().set("message.format.version", FORMATS[magic]);
        target.client.admin().alter_settings(Resource::topic(topic), change).await.unwrap();
    }
    let producer = probe.producer(&[("enable.idempotence", "false"), ("compression.type", "none")]).await;
    Target::run(async {
        loop {
            let stored = producer.send(probe.record()).await.unwrap();
            if stored_as(probe, stored.offset()).await == (magic, 0) {
                return;
            }
        }
    })
    .await;
}

fn assert_is_as_written(record: &OwnedRecord, offset: i64, has_log_append_time: bool) {
    assert_eq!(record.offset(), offset);
    assert_eq!(record.key(), key(offset).as_deref().map(str::as_bytes));
    assert_eq!(record.value(), value(offset).as_deref().map(str::as_bytes));
    let time = (record.timestamp_type(), record.timestamp_ms());
    if offset < RECORDS * CODECS.len() as i64 {
        assert_eq!(time, (TimestampType::CreateTime, -1), "format v0 has no timestamps");
    } else if has_log_append_time {
        assert!(time.0 == TimestampType::LogAppendTime && time.1 > 1_000_000_000_000, "{time:?} at {offset}");
    } else {
        assert_eq!(time, (TimestampType::CreateTime, 1000 + offset));
    }
}

#[tokio::test]
async fn we_read_a_log_that_has_every_format_in_every_codec() {
    let kafka = OwnKafka::new();
    // Kafka 3 ignores `message.format.version` unless it speaks the protocol of Kafka 2.
    let settings = ["inter.broker.protocol.version=2.8", "log.retention.ms=-1"];
    kafka.start(&[("KAFKA_VERSION", &kafka_version())], settings).await;
    let address = kafka.address(0);
    let probe = Target::at(&*address).await;
    probe.create(1, &[]).await;
    for timestamp_type in ["CreateTime", "LogAppendTime"] {
        let target = Target::at(&*address).await;
        target.create(1, &[("message.timestamp.type", timestamp_type)]).await;
        let mut end = 0;
        for magic in 0..FORMATS.len() {
            set_format(&target, &probe, magic).await;
            for (codec, name) in CODECS.into_iter().enumerate() {
                write(&target, name, end).await;
                assert_eq!(stored_as(&target, end).await, (magic, codec));
                end += RECORDS;
            }
        }
        // A large fetch mixes all the formats in one response, and a small one ends inside a message.
        for (fetch_bytes, isolation) in
            [(1 << 22, IsolationLevel::ReadCommitted), (5000, IsolationLevel::ReadUncommitted)]
        {
            let reader = target.reader([0]).set("max.partition.fetch.bytes", fetch_bytes).isolation_level(isolation);
            let mut consumer = reader.build().await.unwrap();
            let inside_each_batch = (RECORDS / 2..end).step_by(RECORDS as usize);
            for start in [0].into_iter().chain(inside_each_batch) {
                consumer.seek((&*target.topic, 0), start).await.unwrap();
                let records = take(&mut consumer, (end - start) as usize).await;
                for (record, offset) in records.iter().zip(start..) {
                    assert_is_as_written(record, offset, timestamp_type == "LogAppendTime");
                }
            }
        }
    }
}
