//! Order and exactly one copy, through retries and reconnects.

use std::time::Duration;

use ottla::{ErrorCode, Producer};
use ottla_broker::{ApiKey, Fault};
use ottla_protocol::messages::produce::ProduceRequest;
use ottla_tests::{Inspector, Tap, Target, values};

async fn enqueue(target: &Target, producer: &Producer, partitions: i64, numbers: std::ops::Range<i64>) {
    for number in numbers {
        producer
            .enqueue(target.record().partition((number % partitions) as i32).value(number.to_string()))
            .await
            .unwrap();
    }
}

async fn numbering(target: &Target, partition: i32) -> Vec<(i16, i32)> {
    let batches = Inspector::connect(&target.endpoint).await.batches(&target.topic, partition).await;
    batches.iter().map(|batch| (batch.producer_epoch, batch.base_sequence)).collect()
}

#[tokio::test(start_paused = true)]
async fn as_many_requests_fly_as_the_settings_allow() {
    for (setting, value, expected) in
        [("acks", "all", 5), ("max.in.flight", "2", 2), ("max.in.flight", "9", 5), ("acks", "1", 1)]
    {
        let target = Target::in_memory().await;
        let tap = Tap::new(&target.endpoint);
        let producer =
            tap.client().set(setting, value).build().await.unwrap().producer().batch_size(0).build().await.unwrap();
        producer.send(target.record()).await.unwrap();
        target.broker().inject(Fault::on(ApiKey::PRODUCE).delay(Duration::from_secs(10)));
        enqueue(&target, &producer, 1, 0..20).await;
        tokio::time::timeout(Duration::from_secs(1), producer.flush()).await.unwrap_err();
        assert_eq!(tap.requests::<ProduceRequest>().len() - 1, expected, "{setting}={value}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_whose_reply_is_lost_is_sent_again_unchanged_and_stored_once() {
    let target = Target::in_memory().await;
    let tap = Tap::new(&target.endpoint);
    let producer = tap.client().build().await.unwrap().producer().build().await.unwrap();
    let lost = target.broker().inject(Fault::on(ApiKey::PRODUCE).lose_reply());
    let first = producer.enqueue(target.record().value("0")).await.unwrap();
    lost.wait_for_hits(1).await;
    let second = producer.send(target.record().value("1")).await.unwrap();
    assert_eq!((first.await.unwrap().offset(), second.offset()), (0, 1));
    let requests = tap.requests::<ProduceRequest>();
    assert_eq!((requests.len(), &requests[0].1), (3, &requests[1].1));
    assert_eq!(values(&target.contents(0).await), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_first_batch_that_is_refused_is_not_overtaken() {
    for idempotence in ["true", "false"] {
        let target = Target::in_memory().await;
        let producer = target.producer(&[("batch.size", "0"), ("enable.idempotence", idempotence)]).await;
        target.broker().inject(Fault::on(ApiKey::PRODUCE).error(ErrorCode::NOT_ENOUGH_REPLICAS));
        target.broker().inject(Fault::on(ApiKey::PRODUCE).after(3).disconnect());
        enqueue(&target, &producer, 1, 0..10).await;
        producer.flush().await.unwrap();
        assert_eq!(values(&target.contents(0).await), Vec::from_iter(0..10));
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_moves_is_looked_up_again_at_a_bounded_rate() {
    for code in [ErrorCode::NOT_LEADER_OR_FOLLOWER, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION] {
        let target = Target::in_memory().await;
        target.create(20, &[]).await;
        let producer = target.producer(&[("batch.size", "0")]).await;
        enqueue(&target, &producer, 20, 0..20).await;
        producer.flush().await.unwrap();
        let lookups = target.broker().inject(Fault::on(ApiKey::METADATA).until_released());
        let moved = target.broker().inject(Fault::on(ApiKey::PRODUCE).error(code).until_released());
        enqueue(&target, &producer, 20, 20..200).await;
        tokio::time::timeout(Duration::from_secs(10), producer.flush()).await.unwrap_err();
        assert!((5..=14).contains(&lookups.hits()), "{} lookups in 10 s", lookups.hits());
        moved.release();
        producer.flush().await.unwrap();
        assert_eq!(numbering(&target, 7).await, Vec::from_iter((0..10).map(|sequence| (0, sequence))));
    }
}

#[tokio::test(start_paused = true)]
async fn after_sends_fail_for_good_every_partition_restarts_under_one_new_epoch() {
    let target = Target::in_memory().await;
    target.create(3, &[]).await;
    let producer = target.producer(&[("delivery.timeout.ms", "2000")]).await;
    enqueue(&target, &producer, 3, 0..3).await;
    producer.flush().await.unwrap();
    let outage = target.broker().inject(Fault::on(ApiKey::PRODUCE).disconnect().until_released());
    enqueue(&target, &producer, 3, 3..5).await;
    producer.flush().await.unwrap_err();
    assert_eq!(producer.take_failures().len(), 2);
    outage.release();
    enqueue(&target, &producer, 3, 6..9).await;
    producer.flush().await.unwrap();
    for partition in 0..3 {
        assert_eq!(numbering(&target, partition).await, [(0, 0), (1, 0)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_was_forgotten_for_idleness_loses_nothing_when_it_is_used_again() {
    let target = Target::in_memory().await;
    let producer = target.producer(&[("metadata.max.idle.ms", "5000")]).await;
    for number in 0..3 {
        assert_eq!(producer.send(target.record().value(number.to_string())).await.unwrap().offset(), number);
        tokio::time::advance(Duration::from_secs(6)).await;
        tokio::task::yield_now().await;
    }
    assert_eq!(numbering(&target, 0).await, [(0, 0), (1, 0), (2, 0)]);
}

/// Sends 600 numbers through random faults. Whatever each delivery said must be true of the log.
async fn through_faults(seed: u64) -> usize {
    fastrand::seed(seed);
    let mut rng = fastrand::Rng::with_seed(seed);
    let target = Target::in_memory().await;
    target.create(4, &[("max.message.bytes", "300")]).await;
    let settings = [("batch.size", "400"), ("request.timeout.ms", "500"), ("delivery.timeout.ms", "900")];
    let producer = target.producer(&settings).await;
    let mut deliveries = Vec::new();
    for number in 0..600 {
        if rng.u8(..30) == 0 {
            let fault = Fault::on(ApiKey::PRODUCE).after(rng.usize(..4)).times(rng.usize(1..3));
            target.broker().inject(match rng.u8(..5) {
                0 => fault.lose_reply(),
                1 => fault.disconnect(),
                2 => fault.delay(Duration::from_millis(rng.u64(..800))),
                3 => fault.error(ErrorCode::NOT_LEADER_OR_FOLLOWER),
                _ => fault.error(ErrorCode::NOT_ENOUGH_REPLICAS),
            });
        }
        let width = if rng.u8(..50) == 0 { 400 } else { 1 };
        deliveries.push(
            producer.enqueue(target.record().partition(number % 4).value(format!("{number:width$}"))).await.unwrap(),
        );
        tokio::time::advance(Duration::from_millis(rng.u64(..20))).await;
    }
    let _ = producer.close().await;
    // Requests that a fault still delays are applied before the log is read.
    tokio::time::advance(Duration::from_secs(5)).await;
    let mut logs = Vec::new();
    for partition in 0..4 {
        logs.push(values(&target.contents(partition).await));
        assert!(logs[partition as usize].is_sorted_by(|a, b| a < b), "seed {seed}: a repeat or a reordering");
    }
    let mut failures = 0;
    for (number, delivery) in (0..).zip(deliveries) {
        let log = &logs[number as usize % 4];
        match delivery.await {
            Ok(stored) => assert_eq!(log[stored.offset() as usize], number, "seed {seed}"),
            Err(error) => {
                assert!(
                    error.may_have_been_written() || !log.contains(&number),
                    "seed {seed}: {number} is stored, after {error}"
                );
                failures += 1;
            }
        }
    }
    failures
}

#[tokio::test(start_paused = true)]
async fn through_random_faults_every_outcome_is_true_and_nothing_is_repeated_or_reordered() {
    let mut failures = 0;
    for seed in 0..25 {
        failures += through_faults(seed).await;
    }
    assert!(
        (100..10_000).contains(&failures),
        "{failures} of 15,000 failed, so the faults no longer test both outcomes"
    );
}

#[tokio::test(start_paused = true)]
async fn an_epoch_that_rises_while_a_batch_is_being_planned_does_not_let_it_overtake() {
    let target = Target::in_memory().await;
    // The idle topic is forgotten, which raises the epoch, in the very pass that finds the second batch ready.
    let idle = target.create_other(1).await;
    let producer = target.producer(&[("metadata.max.idle.ms", "5000"), ("linger.ms", "1000")]).await;
    producer.enqueue(ottla::Record::to(&idle)).await.unwrap();
    enqueue(&target, &producer, 1, 0..1).await;
    producer.flush().await.unwrap();
    target
        .broker()
        .inject(Fault::on(ApiKey::PRODUCE).delay(Duration::from_secs(10)).error(ErrorCode::NOT_ENOUGH_REPLICAS));
    enqueue(&target, &producer, 1, 1..2).await;
    tokio::time::sleep(Duration::from_secs(4)).await;
    producer.send(target.record().value("2")).await.unwrap();
    producer.flush().await.unwrap();
    assert_eq!(values(&target.contents(0).await), [0, 1, 2]);
}
