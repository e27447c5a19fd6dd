//! How large requests get, and what becomes of a batch that is too large after an attempt that may have stored it.

use ottla::{ErrorCode, Producer};
use ottla_broker::{ApiKey, Broker, Fault};
use ottla_tests::{Tap, Target, values};

fn enqueue(target: &Target, producer: &Producer, numbers: std::ops::Range<i64>) {
    for number in numbers {
        producer.try_enqueue(target.record().value(format!("{number:50}"))).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn small_records_that_follow_a_moved_leader_are_all_stored_under_a_small_limit() {
    for acks in ["all", "1"] {
        let builder = Broker::builder().nodes(2).set("default.replication.factor", 2);
        let target = Target::on(builder.start().await.unwrap()).await;
        target.create(1, &[("max.message.bytes", "100000")]).await;
        let (kafka, partition) = (target.broker(), (&*target.topic, 0));
        kafka.move_leader(partition, 1).await.unwrap();
        let producer = target.producer(&[("acks", acks)]).await;
        producer.send(target.record().value("0")).await.unwrap();
        kafka.wait_for_replication().await.unwrap();

        kafka.move_leader(partition, 2).await.unwrap();
        enqueue(&target, &producer, 1..20_000);
        producer.close().await.unwrap();
        assert!(values(&target.contents(0).await) == Vec::from_iter(0..20_000), "acks={acks}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_splits_a_batch_that_may_be_stored_and_commits() {
    let target = Target::in_memory().await;
    target.create(1, &[("max.message.bytes", "1000")]).await;
    let mut producer = target.transactional().build_transactional().await.unwrap();
    target.broker().inject(Fault::on(ApiKey::PRODUCE).error(ErrorCode::NOT_LEADER_OR_FOLLOWER));
    let transaction = producer.begin().await.unwrap();
    for number in 0..100 {
        transaction.enqueue(target.record().value(format!("{number:50}"))).await.unwrap();
    }
    transaction.commit().await.unwrap();
    assert_eq!(values(&target.broker().records(&target.topic).await.unwrap()), Vec::from_iter(0..100));
}

#[tokio::test(start_paused = true)]
async fn requests_stay_under_a_million_bytes_unless_one_record_is_larger() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut noise = [0; 1000];
    let settings: [&[_]; 3] =
        [&[], &[("batch.size", "16384")], &[("compression.type", "gzip"), ("compression.level", "1")]];
    for (partitions, settings) in [1, 200, 1].into_iter().zip(settings) {
        let target = Target::in_memory().await;
        target.create(partitions, &[]).await;
        let tap = Tap::new(&target.endpoint);
        let builder = tap.client().build().await.unwrap().producer();
        let producer = builder.set_all(settings.iter().copied()).build().await.unwrap();
        producer.partition_count(&target.topic).await.unwrap();
        for number in 0..1500 {
            rng.fill(&mut noise);
            producer.try_enqueue(target.record().partition(number % partitions).value(noise)).unwrap();
        }
        producer.flush().await.unwrap();
        let largest_bytes = tap.largest_request_bytes();
        assert!((900_000..1_000_000).contains(&largest_bytes), "{largest_bytes} with {settings:?}");

        producer.send(target.record().value(vec![0; 1_048_000])).await.unwrap();
    }
}
