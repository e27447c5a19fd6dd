//! Our client on what compaction leaves behind.

use std::{fs, time::Duration};

use ottla::{Consumer, OwnedRecord, Record};
use ottla_broker::Broker;
use ottla_protocol::batch::{BatchBuilder, BatchHeader, NewRecord};
use ottla_storage::{DataDirectory, LogConfig};
use ottla_tests::{Target, take};

fn offsets(records: &[OwnedRecord]) -> Vec<i64> {
    records.iter().map(OwnedRecord::offset).collect()
}

/// Each fetch brings one batch, so a consumer that does not move past that one gets it for ever.
async fn batch_by_batch_from(target: &Target, offset: i64) -> Consumer {
    let consumer = target.reader([0]).set("max.partition.fetch.bytes", 1).build().await.unwrap();
    consumer.seek((&*target.topic, 0), offset).await.unwrap();
    consumer
}

/// Sends one batch from a producer of its own, so that compaction keeps at least its header.
async fn send_batch(target: &Target, timestamp_ms: i64, keys: std::ops::Range<u8>) {
    let producer = target.producer(&[("linger.ms", "1000")]).await;
    for key in keys {
        let record = Record::to(&target.topic).key(key.to_string()).value("v").timestamp_ms(timestamp_ms);
        producer.enqueue(record).await.unwrap();
    }
    producer.close().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_consumer_moves_past_a_batch_that_lost_its_last_records_and_past_an_empty_one() {
    let target = Target::in_memory().await;
    target.create(1, &[("cleanup.policy", "compact"), ("segment.ms", "1000")]).await;
    // Offsets 0 to 9, then 10 to 12 and 13 to 15, which replace 7 to 9 in turn. Offset 16 rolls the segment.
    for (timestamp_ms, keys) in [(1000, 0..10), (1000, 7..10), (1000, 7..10), (9000, 10..11)] {
        send_batch(&target, timestamp_ms, keys).await;
    }
    tokio::time::sleep(Duration::from_secs(60)).await;

    let left = [0, 1, 2, 3, 4, 5, 6, 13, 14, 15, 16];
    for start in 0..=16 {
        let expected: Vec<i64> = left.into_iter().filter(|&offset| offset >= start).collect();
        let mut consumer = batch_by_batch_from(&target, start).await;
        assert_eq!(offsets(&take(&mut consumer, expected.len()).await), expected);
    }
}

#[tokio::test]
async fn a_consumer_crosses_a_gap_of_a_million_offsets() {
    let directory = tempfile::tempdir().unwrap();
    let builder = Broker::builder().data_dir(directory.path()).set("log.retention.ms", -1).topic("sparse", 1);
    builder.clone().start().await.unwrap().shutdown().await.unwrap();

    // Copying from a compacted leader is the quick way to such a gap.
    let identity = fs::read_to_string(directory.path().join("node-1/meta.properties")).unwrap();
    let cluster_id = identity.lines().find_map(|line| line.strip_prefix("cluster.id=")).unwrap();
    let node = DataDirectory::on_disk(directory.path()).unwrap().open_node(1, cluster_id).unwrap();
    let (partition, topic_id) = node.partitions().unwrap().remove(0);
    let mut log = node.open_log(&partition, topic_id, LogConfig::default(), 0).unwrap();
    for base_offset in [0, 1_000_001] {
        let mut batch = BatchBuilder::default();
        batch.push(&NewRecord::new(0, Some(b"k"), Some(b"v"), ()));
        let header = BatchHeader { base_offset, leader_epoch: 0, ..batch.header() };
        log.append_as_follower(&batch.finish(header), 0).unwrap();
    }
    drop((node, log));

    let mut target = Target::on(builder.start().await.unwrap()).await;
    target.topic = "sparse".into();
    for (start, expected) in [(0, &[0, 1_000_001][..]), (500_000, &[1_000_001])] {
        let mut consumer = batch_by_batch_from(&target, start).await;
        assert_eq!(offsets(&take(&mut consumer, expected.len()).await), expected);
        assert_eq!(consumer.position(("sparse", 0)).await.unwrap(), 1_000_002);
    }
}
