//! When a poll's records are done, when they come again, and how many a poll has.

use std::{panic::AssertUnwindSafe, time::Duration};

use ottla::{ApiKey, Consumer, ErrorKind, Processor, Record, StepOutcome};
use ottla_broker::Broker;
use ottla_tests::{Target, idle, number, read};
use tokio::time::sleep;

async fn member_with(count: i64) -> (Target, Consumer) {
    let target = Target::in_memory().await;
    target.create(1, &[]).await;
    target.fill(0, 0..count).await;
    let consumer = target.member().max_poll_records(5).build().await.unwrap();
    (target, consumer)
}

#[tokio::test(start_paused = true)]
async fn the_rest_of_a_poll_comes_again_without_another_fetch() {
    let (target, mut consumer) = member_with(100).await;
    let partition = (&*target.topic, 0);
    for expected in 0..100 {
        assert_eq!(consumer.poll().await.unwrap().iter().next().map(number), Some(expected));
        assert_eq!(consumer.position(partition).await.unwrap(), expected + 1);
    }
    let fetches = target.broker().requests().into_iter().filter(|request| request.api() == ApiKey::FETCH);
    assert!(fetches.count() <= 2);
}

#[tokio::test(start_paused = true)]
async fn a_commit_or_a_seek_cancels_a_rewind() {
    let (target, mut consumer) = member_with(20).await;
    let records = consumer.poll().await.unwrap();
    records.iter().next();
    consumer.commit(records.offsets_after(3)).await.unwrap();
    drop(records);

    let records = consumer.poll().await.unwrap();
    assert_eq!(records.iter().next().map(number), Some(3));
    consumer.seek((&*target.topic, 0), 15).await.unwrap();
    records.retry();
    drop(records);
    assert_eq!(read(&mut consumer, 5).await, [15, 16, 17, 18, 19]);
}

#[tokio::test(start_paused = true)]
async fn retrying_an_earlier_poll_brings_the_later_ones_again_and_keeps_commits_valid() {
    let (target, mut consumer) = member_with(15).await;
    let mut polls = Vec::new();
    for _ in 0..3 {
        polls.push(consumer.poll().await.unwrap());
    }
    sleep(Duration::from_millis(10)).await;
    let retried_at = tokio::time::Instant::now();
    polls[1].retry();
    assert_eq!(read(&mut consumer, 10).await, Vec::from_iter(5..15));
    assert_eq!(retried_at.elapsed(), Duration::ZERO, "it does not wait for the fetch that is parked");
    consumer.commit(&polls[0]).await.unwrap();
    assert_eq!(target.committed(0).await, Some(5));
}

#[tokio::test(start_paused = true)]
async fn a_poll_that_waits_hears_of_a_workers_drop_or_retry() {
    let (_target, mut consumer) = member_with(5).await;
    for retries in [false, true] {
        let records = consumer.poll().await.unwrap();
        tokio::spawn(async move {
            sleep(Duration::from_secs(10)).await;
            if retries {
                records.retry();
            }
        });
        match consumer.poll().await {
            Ok(again) => assert!(retries && again.len() == 5),
            Err(error) => assert!(!retries && error.kind() == ErrorKind::Unacknowledged),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_may_drop_its_own_copies_before_it_acknowledges_the_poll() {
    let (target, mut consumer) = member_with(5).await;
    let records = consumer.poll().await.unwrap();
    tokio::spawn(async move {
        records.iter().for_each(|record| drop(record.to_owned()));
        sleep(Duration::from_secs(1)).await;
        records.ack();
    });
    idle(&mut consumer, 10).await;
    assert_eq!(target.committed(0).await, Some(5));
}

#[tokio::test(start_paused = true)]
async fn a_drop_counts_only_for_the_task_or_thread_that_polls() {
    let (_target, mut consumer) = member_with(10).await;
    let records = consumer.poll().await.unwrap();
    std::thread::spawn(move || drop(records)).join().unwrap();
    assert_eq!(consumer.poll().await.unwrap_err().kind(), ErrorKind::Unacknowledged);

    let records = consumer.poll().await.unwrap();
    std::panic::catch_unwind(AssertUnwindSafe(move || panic!("{}", { records }.len()))).unwrap_err();
    assert_eq!(consumer.poll().await.unwrap_err().kind(), ErrorKind::Unacknowledged);

    let records = consumer.poll().await.unwrap();
    let moved = async move {
        drop(records);
        read(&mut consumer, 5).await
    };
    assert_eq!(tokio::spawn(moved).await.unwrap(), [5, 6, 7, 8, 9]);
}

#[tokio::test(start_paused = true)]
async fn without_auto_commit_a_worker_need_not_acknowledge() {
    let (target, _) = member_with(10).await;
    let mut consumer = target.member().auto_commit(false).max_poll_records(5).build().await.unwrap();
    let records = consumer.poll().await.unwrap();
    tokio::spawn(async move { drop(records) }).await.unwrap();
    assert_eq!(read(&mut consumer, 5).await, [5, 6, 7, 8, 9]);
}

#[test]
fn a_detached_record_keeps_only_its_own_bytes() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let target = runtime.block_on(Target::in_memory());
    let mut cache = runtime.block_on(async {
        let producer = target.producer(&[]).await;
        for _ in 0..500 {
            producer.enqueue(target.record().key("k").value(&[7; 1000][..]).header("h", "v")).await.unwrap();
        }
        producer.close().await.unwrap();
        let records = target.reader([0]).build().await.unwrap().poll().await.unwrap();
        records.iter().nth(1).map(|record| record.to_owned().detach())
    });
    let record = cache.as_ref().unwrap();
    assert_eq!((record.key(), record.value(), record.headers().len()), (Some(&b"k"[..]), Some(&[7; 1000][..]), 1));
    drop((target, runtime));
    let freed = -allocation_counter::measure(|| cache = None).bytes_current;
    assert!((1000..2000).contains(&freed), "{freed}");
}

#[tokio::test(start_paused = true)]
async fn a_loop_at_a_second_a_record_commits_and_repeats_nothing() {
    for target in Target::for_each_protocol(Broker::builder).await {
        target.create(1, &[]).await;
        target.fill(0, 0..900).await;
        let mut consumer = target.member().build().await.unwrap();
        let mut sizes = Vec::new();
        while sizes.iter().sum::<usize>() < 900 {
            let records = consumer.poll().await.unwrap();
            for _ in &records {
                sleep(Duration::from_secs(1)).await;
            }
            consumer.commit(&records).await.unwrap();
            sizes.push(records.len());
        }
        assert!(sizes[0] == 500 && sizes[1..].iter().all(|size| *size <= 200), "{sizes:?}");
        assert_eq!(target.committed(0).await, Some(900));
    }
}

#[tokio::test(start_paused = true)]
async fn slow_polls_shrink_until_they_commit_unless_their_size_is_set() {
    for (target, size) in Target::for_each_protocol(Broker::builder).await.into_iter().zip([None, Some(100)]) {
        target.create(1, &[]).await;
        target.fill(0, 0..100).await;
        let builder = target.member().max_poll_interval(Duration::from_secs(30));
        let mut consumer =
            size.into_iter().fold(builder, |builder, size| builder.max_poll_records(size)).build().await.unwrap();
        let mut outcomes = Vec::new();
        for _ in 0..2 {
            let records = consumer.poll().await.unwrap();
            sleep(Duration::from_secs(records.len() as u64)).await;
            outcomes.push(consumer.commit(&records).await.is_ok());
        }
        assert_eq!(outcomes, [false, size.is_none()]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_processor_at_150_ms_a_record_fits_its_transactions_timeout() {
    // Under the first version of the protocol, a single transaction that times out fences the producer.
    let first_version = Target::on(Broker::builder().transaction_version(1).start().await.unwrap()).await;
    for target in Target::for_each_protocol(Broker::builder).await.into_iter().chain([first_version]) {
        target.create(1, &[]).await;
        target.fill(0, 0..600).await;
        let output = target.create_other(1).await;
        let producer = target.transactional().build_transactional().await.unwrap();
        let mut processor = Processor::new(target.member(), producer).await.unwrap();
        let (mut committed, mut aborts) = (0, 0);
        while committed < 600 {
            let step = processor.next_step().await.unwrap();
            let count = step.records().len();
            for record in step.records() {
                sleep(Duration::from_millis(150)).await;
                step.enqueue(Record::to(&output).copy_from(&record)).await.unwrap();
            }
            match step.commit().await.unwrap() {
                StepOutcome::Committed => committed += count,
                _ => aborts += 1,
            }
            assert!(aborts <= 1);
        }
        assert_eq!(target.broker().records(&output).await.unwrap().len(), 600);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restarted_member_begins_with_a_small_poll_and_then_takes_what_fits() {
    let (target, consumer) = member_with(1000).await;
    consumer.wait_until_assigned().await.unwrap();
    consumer.close().await.unwrap();
    let mut restarted = target.member().build().await.unwrap();
    assert_eq!([restarted.poll().await.unwrap().len(), restarted.poll().await.unwrap().len()], [100, 500]);
}
