use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use futures::future::join_all;
use ottla::{ErrorKind, KeyHash, Keyless, Placement, Producer};
use ottla_protocol::messages::metadata::MetadataRequest;
use ottla_tests::{Inspector, Tap, Target};

/// The partitions of `count` keyless records of about 1 KiB, in the order of their sending.
async fn spread(target: &Target, producer: &Producer, count: usize) -> Vec<i32> {
    let mut deliveries = Vec::new();
    for _ in 0..count {
        deliveries.push(producer.enqueue(target.record().value([0; 1015])).await.unwrap());
    }
    producer.flush().await.unwrap();
    join_all(deliveries).await.into_iter().map(|stored| stored.unwrap().partition()).collect()
}

#[tokio::test(start_paused = true)]
async fn keys_land_where_other_clients_put_them() {
    let target = Target::in_memory().await;
    target.create(1000, &[]).await;
    // The hashes are Java's for murmur2, and the published check values for CRC-32 and FNV-1a.
    for (hash, key, expected) in [
        (KeyHash::Murmur2, "", 275_646_681),
        (KeyHash::Murmur2, "21", -973_932_308 & 0x7fff_ffff),
        (KeyHash::Murmur2, "a-little-bit-long-string", -985_981_536 & 0x7fff_ffff),
        (KeyHash::Crc32, "123456789", 0xcbf4_3926),
        (KeyHash::Fnv1a, "foobar", (1_i64 << 32) - 0xbf9c_f968),
    ] {
        let producer = target.client.producer().key_hash(hash).build().await.unwrap();
        assert_eq!(
            i64::from(producer.send(target.record().key(key)).await.unwrap().partition()),
            expected % 1000,
            "{key:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_sticky_partition_moves_every_16_kib_and_reaches_every_partition() {
    let target = Target::in_memory().await;
    target.create(4, &[]).await;
    fastrand::seed(1);
    let partitions = spread(&target, &target.producer(&[]).await, 16 * 30).await;
    assert!(partitions.chunk_by(|a, b| a == b).all(|stint| stint.len() == 16), "{partitions:?}");
    assert!((0..4).all(|partition| partitions.contains(&partition)));
}

#[tokio::test(start_paused = true)]
async fn with_an_explicit_batch_size_the_sticky_partition_moves_when_its_batch_is_full() {
    let target = Target::in_memory().await;
    target.create(4, &[]).await;
    spread(&target, &target.producer(&[("batch.size", "5000"), ("linger.ms", "60000")]).await, 40).await;
    for partition in 0..4 {
        let batches = Inspector::connect(&target.endpoint).await.batches(&target.topic, partition).await;
        assert!(batches.iter().all(|batch| batch.record_count == 4));
    }
}

#[tokio::test(start_paused = true)]
async fn keyless_records_avoid_a_partition_that_has_no_leader() {
    let target = Target::in_memory().await;
    target.create(3, &[]).await;
    let tap = Tap::new(&target.endpoint);
    tap.rewrite::<MetadataRequest>(|response| {
        response.topics.iter_mut().for_each(|topic| topic.partitions[1].leader_id = -1)
    });
    for keyless in [Keyless::Sticky, Keyless::RoundRobin] {
        let producer = tap.client().build().await.unwrap().producer().keyless(keyless).build().await.unwrap();
        let partitions = spread(&target, &producer, 64).await;
        assert_eq!(
            [0, 1, 2].map(|wanted| partitions.iter().filter(|partition| **partition == wanted).count()),
            [32, 0, 32]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_users_partitioner_is_asked_once_per_record_even_when_the_buffer_is_full() {
    let target = Target::in_memory().await;
    target.create(4, &[]).await;
    let asked = Arc::new(AtomicUsize::new(0));
    let counter = asked.clone();
    let in_turn =
        move |record: &Placement| Some(counter.fetch_add(1, Ordering::SeqCst) as i32 % record.partition_count());
    let producer =
        target.client.producer().partitioner(in_turn).batch_size(0).buffer_memory(2000).build().await.unwrap();
    assert_eq!(spread(&target, &producer, 8).await, [0, 1, 2, 3, 0, 1, 2, 3]);
    assert_eq!(asked.load(Ordering::SeqCst), 8);

    let producer = target.client.producer().partitioner(|_: &Placement| Some(-1)).build().await.unwrap();
    assert_eq!(producer.send(target.record()).await.unwrap_err().kind(), ErrorKind::UnknownTopicOrPartition);
}
