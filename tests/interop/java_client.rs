//! Our client and Java's, each reading what the other wrote to Apache Kafka.

use std::collections::BTreeMap;

use futures::future::join_all;
use ottla::{Compression, Record};
use ottla_tests::{Inspector, Target, take, text};

use crate::outside::{kafka_address, kafka_tool, output_of};

const CODECS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
/// Enough for a batch of several compression blocks.
const RECORDS: usize = 300;

fn value(codec: Compression, number: usize) -> String {
    format!("{codec}-{number:0>500}")
}

#[tokio::test]
async fn java_reads_what_we_write_in_every_codec() {
    let (address, target) = (kafka_address(), Target::at(kafka_address()).await);
    target.create(1, &[("retention.ms", "-1")]).await;
    let mut expected = String::new();
    for codec in CODECS {
        let producer = target
            .producer(&[("compression.type", codec.name()), ("batch.size", "500000"), ("linger.ms", "60000")])
            .await;
        for number in 0..RECORDS {
            let record =
                target.record().key(number.to_string()).value(value(codec, number)).timestamp_ms(number as i64);
            producer.enqueue(record.header("b", "1").header("a", None::<&str>).header("b", "")).await.unwrap();
            expected += &format!("CreateTime:{number}\tb:1,a:null,b:\t{number}\t{}\n", value(codec, number));
        }
        producer.enqueue(target.record().key("").timestamp_ms(0)).await.unwrap();
        expected += "CreateTime:0\tNO_HEADERS\t\tnull\n";
        producer.close().await.unwrap();
    }
    let count = expected.lines().count().to_string();
    let mut consumer = kafka_tool(["console-consumer", "--bootstrap-server", &address, "--topic", &target.topic]);
    consumer.args(["--partition", "0", "--offset", "earliest", "--max-messages", &count]);
    for shown in ["key", "headers", "timestamp"] {
        consumer.args(["--formatter-property", &format!("print.{shown}=true")]);
    }
    let printed = output_of(consumer, b"").await;
    assert_eq!(printed.lines().zip(expected.lines()).find(|(printed, expected)| printed != expected), None);
    assert_eq!(printed.len(), expected.len());
}

#[tokio::test]
async fn we_read_what_java_writes_in_every_codec() {
    let (address, target) = (kafka_address(), Target::at(kafka_address()).await);
    target.create(1, &[]).await;
    let mut consumer = target.reader([0]).build().await.unwrap();
    for codec in CODECS {
        let mut producer = kafka_tool(["console-producer", "--bootstrap-server", &address, "--topic", &target.topic]);
        producer.args(["--compression-codec", codec.name(), "--command-property", "batch.size=500000"]);
        for property in ["parse.key=true", "parse.headers=true", "null.marker=NULL"] {
            producer.args(["--reader-property", property]);
        }
        let lines: String =
            (0..RECORDS).map(|number| format!("b:1,a:NULL,b:\t{number}\t{}\n", value(codec, number))).collect();
        output_of(producer, format!("{lines}NULL\t\tNULL\n").as_bytes()).await;

        let mut records = take(&mut consumer, RECORDS + 1).await;
        let tombstone = records.pop().unwrap();
        assert_eq!((tombstone.key(), tombstone.value(), tombstone.headers().len()), (Some(&b""[..]), None, 0));
        for (number, record) in records.iter().enumerate() {
            assert_eq!((text(record.key()), text(record.value())), (&*number.to_string(), &*value(codec, number)));
            let headers: Vec<_> = record.headers().map(|header| (header.key(), header.value())).collect();
            assert_eq!(headers, [("b", Some(&b"1"[..])), ("a", None), ("b", Some(b""))]);
        }
        let last = Inspector::connect(&target.endpoint).await.batches(&target.topic, 0).await.pop().unwrap();
        assert_eq!(last.attributes.compression(), Ok(codec));
    }
}

/// Keys of every length modulo four, with bytes above 127, and the empty one.
pub(crate) fn keys(count: usize) -> Vec<String> {
    (0..count)
        .map(
            |number| {
                if number == 0 { String::new() } else { format!("{}{number}", &"kéy-"[..[0, 1, 3, 4, 5][number % 5]]) }
            },
        )
        .collect()
}

/// Checks that `producer` sends each key to the partition where another client has already put it.
pub(crate) async fn assert_same_partitions(
    target: &Target,
    partitions: i32,
    keys: &[String],
    producer: ottla::Producer,
) {
    let theirs = take(&mut target.reader(0..partitions).build().await.unwrap(), keys.len()).await;
    let theirs: BTreeMap<_, _> = theirs.iter().map(|record| (text(record.key()), record.partition())).collect();
    let ours = join_all(keys.iter().map(|key| producer.send(Record::to(&target.topic).key(key)))).await;
    for (key, stored) in keys.iter().zip(ours) {
        assert_eq!(stored.unwrap().partition(), theirs[&**key], "key {key:?}");
    }
}

#[tokio::test]
async fn ten_thousand_keys_land_on_the_same_partitions_as_javas() {
    let (address, target, keys) = (kafka_address(), Target::at(kafka_address()).await, keys(10_000));
    target.create(13, &[]).await;
    let mut producer = kafka_tool(["console-producer", "--bootstrap-server", &address, "--topic", &target.topic]);
    producer.args(["--reader-property", "parse.key=true"]);
    output_of(producer, keys.iter().map(|key| format!("{key}\tv\n")).collect::<String>().as_bytes()).await;
    assert_same_partitions(&target, 13, &keys, target.producer(&[]).await).await;
}

#[tokio::test]
async fn java_resumes_from_our_commit_and_we_from_javas() {
    let (address, target) = (kafka_address(), Target::at(kafka_address()).await);
    target.create(1, &[]).await;
    target.fill(0, 0..9).await;
    let mut ours = target.member().auto_commit(false).build().await.unwrap();
    let records = take(&mut ours, 3).await;
    ours.commit(&records[2]).await.unwrap();
    ours.close().await.unwrap();
    let mut javas = kafka_tool(["console-consumer", "--bootstrap-server", &address, "--topic", &target.topic]);
    javas.args(["--group", &target.group, "--max-messages", "3"]);
    assert_eq!(output_of(javas, b"").await, "3\n4\n5\n");
    assert_eq!(ottla_tests::read(&mut target.member().build().await.unwrap(), 3).await, [6, 7, 8]);
}
