//! Transactions through faults, under both versions of the protocol.

use std::time::Duration;

use futures::FutureExt;
use ottla::{ErrorCode, ErrorKind, OffsetReset, Processor, Record, StepOutcome, Transaction, TransactionalProducer};
use ottla_broker::{ApiKey, Broker, Fault};
use ottla_protocol::messages::{
    add_partitions_to_txn::AddPartitionsToTxnRequest, end_txn::EndTxnRequest, offset_fetch::OffsetFetchRequest,
};
use ottla_tests::{Log, Tap, Target, read};
use tokio::{task::JoinHandle, time::Instant};

const MAX_BLOCK: Duration = Duration::from_secs(5);

async fn target(version: i16) -> Target {
    Target::on(Broker::builder().transaction_version(version).start().await.unwrap()).await
}

mod first_version {
    ottla_tests::every_scenario!(transactions only, #[tokio::test(start_paused = true)] super::target(1));
}

async fn under_both_versions(test: impl AsyncFn(&Target, TransactionalProducer)) {
    for version in [1, 2] {
        let target = target(version).await;
        target.create(1, &[]).await;
        let builder = target
            .transactional()
            .max_block(MAX_BLOCK)
            .set("request.timeout.ms", 1000)
            .set("delivery.timeout.ms", 3000);
        let builder = builder.set("metadata.max.idle.ms", 20_000);
        Target::run(test(&target, builder.build_transactional().await.unwrap())).await;
    }
}

async fn holding<'a>(target: &Target, producer: &'a mut TransactionalProducer, number: i64) -> Transaction<'a> {
    let transaction = producer.begin().await.unwrap();
    transaction.send(target.record().value(number.to_string())).await.unwrap();
    transaction
}

/// What `read_committed` sees, once every transaction has ended.
async fn visible(target: &Target) -> Vec<i64> {
    target.fill(0, -1..0).await;
    let (mut consumer, mut numbers) = (target.reader([0]).build().await.unwrap(), Vec::new());
    while numbers.pop_if(|last| *last == -1).is_none() {
        numbers.extend(read(&mut consumer, 1).await);
    }
    numbers
}

#[tokio::test(start_paused = true)]
async fn the_second_version_is_used_where_the_broker_offers_it() {
    for (version, adds, end_version) in [(1, 1, 4), (2, 0, 5)] {
        let target = target(version).await;
        let tap = Tap::new(&target.endpoint);
        let builder = tap.client().build().await.unwrap().producer().transactional_id("t");
        holding(&target, &mut builder.build_transactional().await.unwrap(), 1).await.commit().await.unwrap();
        let ends = tap.requests::<EndTxnRequest>();
        assert_eq!((tap.requests::<AddPartitionsToTxnRequest>().len(), ends[0].0.api_version), (adds, end_version));
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_whose_reply_is_lost_is_repeated_and_succeeds() {
    under_both_versions(async |target, mut producer| {
        target.broker().inject(Fault::on(ApiKey::END_TXN).lose_reply().times(2));
        for number in 0..2 {
            holding(target, &mut producer, number).await.commit().await.unwrap();
        }
        assert_eq!(visible(target).await, [0, 1]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_arrives_late_does_not_end_the_next_transaction() {
    under_both_versions(async |target, mut producer| {
        let late = target.broker().inject(Fault::on(ApiKey::END_TXN).delay(Duration::from_secs(3600)));
        holding(target, &mut producer, 1).await.commit().await.unwrap();
        let next = holding(target, &mut producer, 2).await;
        late.release();
        next.send(target.record().value("3")).await.unwrap();
        next.abort().await.unwrap();
        assert_eq!(visible(target).await, [1]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_commit_is_unknown_at_its_deadline_and_is_still_carried_through() {
    for fault in [Fault::lose_reply, Fault::disconnect] {
        under_both_versions(async |target, mut producer| {
            let outage = target.broker().inject(fault(Fault::on(ApiKey::END_TXN)).until_released());
            let (transaction, start) = (holding(target, &mut producer, 1).await, Instant::now());
            let error = transaction.commit().await.unwrap_err();
            assert_eq!(
                (error.kind(), error.may_have_been_written(), start.elapsed()),
                (ErrorKind::TransactionUnknown, true, MAX_BLOCK)
            );
            assert_eq!(producer.begin().await.unwrap_err().kind(), ErrorKind::Timeout);
            outage.release();
            holding(target, &mut producer, 2).await.commit().await.unwrap();
            assert_eq!(visible(target).await, [1, 2]);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_means_aborted_unless_an_earlier_attempt_went_unanswered() {
    under_both_versions(async |target, mut producer| {
        target.broker().inject(Fault::on(ApiKey::END_TXN).error(ErrorCode::INVALID_TXN_STATE));
        assert_eq!(
            holding(target, &mut producer, 1).await.commit().await.unwrap_err().kind(),
            ErrorKind::TransactionAborted
        );
        let transaction = holding(target, &mut producer, 2).await;
        target.broker().inject(Fault::on(ApiKey::END_TXN).lose_reply());
        target.broker().inject(Fault::on(ApiKey::END_TXN).error(ErrorCode::INVALID_TXN_STATE));
        assert_eq!(transaction.commit().await.unwrap_err().kind(), ErrorKind::TransactionUnknown);
        assert_eq!(visible(target).await, [2]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_record_that_times_out_unseen_aborts_its_transaction_and_the_next_one_works() {
    under_both_versions(async |target, mut producer| {
        let transaction = holding(target, &mut producer, 1).await;
        let outage = target.broker().inject(Fault::on(ApiKey::PRODUCE).lose_reply().until_released());
        transaction.enqueue(target.record().value("2")).await.unwrap();
        let error = transaction.commit().await.unwrap_err();
        assert_eq!((error.kind(), error.is_retriable()), (ErrorKind::TransactionAborted, true));
        assert!(error.to_string().contains("delivery.timeout.ms"), "{error}");
        outage.release();
        holding(target, &mut producer, 3).await.commit().await.unwrap();
        assert_eq!(visible(target).await, [3]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_dropped_commit_still_commits_and_a_dropped_or_forgotten_transaction_aborts() {
    under_both_versions(async |target, mut producer| {
        let transaction = producer.begin().await.unwrap();
        transaction.enqueue(target.record().value("1")).await.unwrap();
        drop(transaction.commit());
        std::mem::forget(holding(target, &mut producer, 2).await);
        drop(holding(target, &mut producer, 3).await.commit());
        drop(holding(target, &mut producer, 4).await);
        drop(producer);
        let start = Instant::now();
        assert_eq!((visible(target).await, start.elapsed()), (vec![1, 3], Duration::ZERO));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_was_forgotten_for_idleness_loses_nothing_in_a_later_transaction() {
    under_both_versions(async |target, mut producer| {
        for number in 0..2 {
            holding(target, &mut producer, number).await.commit().await.unwrap();
            tokio::time::sleep(Duration::from_secs(30)).await;
        }
        assert_eq!(visible(target).await, [0, 1]);
    })
    .await;
}

async fn processor(target: &Target, producer: TransactionalProducer) -> Processor {
    Processor::new(target.member().max_poll_records(1), producer).await.unwrap()
}

async fn next_offset(processor: &mut Processor, commit: bool) -> i64 {
    let step = processor.next_step().await.unwrap();
    let offset = step.records().iter().next().unwrap().offset();
    if commit {
        assert_eq!(step.commit().await.unwrap(), StepOutcome::Committed);
    }
    offset
}

#[tokio::test(start_paused = true)]
async fn a_processors_seek_survives_an_abort_and_its_loop_an_outage() {
    under_both_versions(async |target, producer| {
        target.fill(0, 0..9).await;
        let mut processor = processor(target, producer).await;
        assert_eq!([next_offset(&mut processor, true).await, next_offset(&mut processor, false).await], [0, 1]);
        processor.consumer().seek((&*target.topic, 0), 5).await.unwrap();
        assert_eq!([next_offset(&mut processor, false).await, next_offset(&mut processor, true).await], [5, 5]);

        let outage = target.broker().inject(Fault::on(ApiKey::END_TXN).disconnect().until_released());
        assert_eq!(processor.next_step().await.unwrap().commit().await.unwrap(), StepOutcome::Unknown);
        tokio::time::timeout(3 * MAX_BLOCK, processor.next_step()).await.unwrap_err();
        outage.release();
        assert_eq!(next_offset(&mut processor, true).await, 7);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_a_cancelled_next_step_met_does_not_fail_the_close() {
    under_both_versions(async |target, producer| {
        target.fill(0, 0..1).await;
        let mut processor = processor(target, producer).await;
        // The call is cancelled while it commits where reading starts.
        let outage = target.broker().inject(Fault::on(ApiKey::END_TXN).disconnect().until_released());
        tokio::select! {
            step = processor.next_step() => panic!("{step:?}"),
            () = outage.wait_for_hits(1) => {}
        }
        tokio::time::timeout(2 * MAX_BLOCK, processor.next_step()).await.unwrap_err();
        outage.release();
        assert_eq!(next_offset(&mut processor, true).await, 0);
        processor.close().await.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_last_step_that_fails_unawaited_fails_the_close() {
    under_both_versions(async |target, producer| {
        target.fill(0, 0..1).await;
        let mut processor = processor(target, producer).await;
        let step = processor.next_step().await.unwrap();
        step.fail(ottla::HandlerError::transient("the database is away"));
        drop(step.commit());
        assert_eq!(processor.close().await.unwrap_err().kind(), ErrorKind::TransactionAborted);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_step_whose_enqueue_was_cancelled_does_not_commit() {
    under_both_versions(async |target, producer| {
        target.fill(0, 0..1).await;
        let mut processor = processor(target, producer).await;
        let step = processor.next_step().await.unwrap();
        assert!(step.enqueue(Record::to("not-looked-up-yet")).now_or_never().is_none());
        assert_eq!(step.commit().await.unwrap(), StepOutcome::Aborted);
        assert_eq!(next_offset(&mut processor, true).await, 0);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn close_reports_a_commit_that_failed_after_its_future_was_dropped() {
    under_both_versions(async |target, mut producer| {
        let transaction = producer.begin().await.unwrap();
        target.broker().inject(Fault::on(ApiKey::PRODUCE).error(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
        transaction.enqueue(target.record()).await.unwrap();
        drop(transaction.commit());
        assert_eq!(producer.close().await.unwrap_err().kind(), ErrorKind::TransactionAborted);
    })
    .await;
}

/// A process that copies the test's topic to `output`. Severing its tap is as good as killing it.
fn worker(target: &Target, output: &str, index: usize) -> (Tap, JoinHandle<()>) {
    let tap = Tap::new(&target.endpoint);
    let (client, topic, output) = (tap.client(), target.topic.clone(), output.to_owned());
    let work = async move {
        let client = client.build().await?;
        let input = client.consumer().group("workers").subscribe([topic]).auto_offset_reset(OffsetReset::Earliest);
        let producer = client.producer().transactional_id(&format!("worker-{index}")).build_transactional().await?;
        let mut processor = Processor::new(input.session_timeout(Duration::from_secs(6)), producer).await?;
        loop {
            let step = processor.next_step().await?;
            for (index, record) in step.records().iter().enumerate() {
                step.enqueue(Record::to(&output).copy_from(&record)).await?;
                if index % 100 == 0 {
                    // The work takes time, so that a kill finds the transaction half written.
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
            step.commit().await?;
        }
    };
    (tap, tokio::spawn(work.map(|ended: ottla::Result<()>| ended.expect("a worker failed"))))
}

#[tokio::test(start_paused = true)]
async fn three_workers_copy_each_record_exactly_once_while_they_are_killed_and_the_broker_restarts() {
    const RECORDS: i64 = 100_000;
    for version in [1, 2] {
        fastrand::seed(version as u64);
        let target = target(version).await;
        target.create(5, &[]).await;
        let output = target.create_other(3).await;
        for partition in 0..5 {
            target.fill(partition, i64::from(partition) * RECORDS / 5..i64::from(partition + 1) * RECORDS / 5).await;
        }
        let mut workers: Vec<_> = (0..3).map(|index| worker(&target, &output, index)).collect();
        let reader = target.client.consumer().assign((0..3).map(|partition| (&*output, partition)));
        let mut reader = reader.auto_offset_reset(OffsetReset::Earliest).build().await.unwrap();

        let mut copied = Vec::new();
        for round in 0..12 {
            copied.extend(read(&mut reader, 6000).await);
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..1000))).await;
            if round % 3 == 2 {
                target.broker().restart().await.unwrap();
                continue;
            }
            target.broker().inject(Fault::on(ApiKey::END_TXN).after(fastrand::usize(..5)).lose_reply());
            let index = fastrand::usize(..3);
            let (tap, task) = std::mem::replace(&mut workers[index], worker(&target, &output, index));
            tap.sever();
            task.abort();
            assert!(task.await.unwrap_err().is_cancelled());
        }
        copied.extend(read(&mut reader, RECORDS as usize - copied.len()).await);
        assert!(reader.poll_timeout(Duration::from_secs(90)).await.unwrap().is_empty());
        copied.sort_unstable();
        assert!(copied == Vec::from_iter(0..RECORDS), "version {version}: the output has gaps or repeats");
        let everything = target.client.consumer().assign((0..3).map(|partition| (&*output, partition)));
        let everything = everything.set("isolation.level", "read_uncommitted").auto_offset_reset(OffsetReset::Earliest);
        read(&mut everything.build().await.unwrap(), RECORDS as usize + 1).await; // so some were aborted
        workers.iter().for_each(|(_, task)| task.abort());
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_is_lost_and_given_back_while_its_offsets_are_on_their_way_is_not_copied_twice() {
    let target = target(2).await;
    target.create(1, &[]).await;
    let producer = target.producer(&[]).await;
    producer.send(target.record().value("first")).await.unwrap();
    // The member gives up on its session long before the coordinator does.
    let input = target.client.consumer().group("g").subscribe([&target.topic]).auto_offset_reset(OffsetReset::Earliest);
    let input = input.set("group.protocol", "consumer").set("session.timeout.ms", 8000);
    let output = target.transactional().build_transactional().await.unwrap();
    let mut processor = Processor::new(input, output).await.unwrap();
    let step = processor.next_step().await.unwrap();

    let offsets = target.broker().inject(Fault::on(ApiKey::TXN_OFFSET_COMMIT).delay(Duration::MAX));
    let refusal = Fault::on(ApiKey::CONSUMER_GROUP_HEARTBEAT).error(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
    let (heartbeats, commit) = (target.broker().inject(refusal.until_released()), step.commit());
    tokio::time::sleep(Duration::from_secs(10)).await;
    heartbeats.release();
    tokio::time::sleep(Duration::from_secs(10)).await;
    offsets.release();
    assert_eq!(commit.await.unwrap(), StepOutcome::Committed);

    producer.send(target.record().value("second")).await.unwrap();
    let step = processor.next_step().await.unwrap();
    assert_eq!(Vec::from_iter(step.records().iter().map(|record| record.offset())), [1]);
}

/// Long enough for the coordinator to forget a transactional id, at the default `transactional.id.expiration.ms`.
const EIGHT_DAYS: Duration = Duration::from_secs(8 * 24 * 3600);

#[tokio::test(start_paused = true)]
async fn a_producer_whose_id_has_expired_stays_fenced_whether_or_not_it_was_replaced() {
    for is_replaced in [true, false] {
        under_both_versions(async |target, mut producer| {
            holding(target, &mut producer, 1).await.commit().await.unwrap();
            if is_replaced {
                target.transactional().build_transactional().await.unwrap().close().await.unwrap();
            }
            target.broker().advance_clock(EIGHT_DAYS).await.unwrap();

            let transaction = producer.begin().await.unwrap();
            assert!(transaction.send(target.record().value("2")).await.unwrap_err().is_fenced());
            let error = transaction.commit().await.unwrap_err();
            assert_eq!(
                (error.kind(), error.is_fenced(), error.is_retriable()),
                (ErrorKind::TransactionAborted, true, false)
            );
            assert_eq!(producer.begin().await.unwrap_err().kind(), ErrorKind::Fenced);

            let mut successor = target.transactional().build_transactional().await.unwrap();
            holding(target, &mut successor, 3).await.commit().await.unwrap();
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_producer_whose_id_expires_while_it_asks_for_a_new_epoch_is_fenced() {
    let target = target(1).await;
    let mut producer = target.transactional().build_transactional().await.unwrap();
    let outage = target.broker().inject(Fault::on(ApiKey::INIT_PRODUCER_ID).disconnect().until_released());
    holding(&target, &mut producer, 1).await.abort().await.unwrap();
    outage.wait_for_hits(1).await;
    target.broker().advance_clock(EIGHT_DAYS).await.unwrap();
    outage.release();
    assert_eq!(producer.begin().await.unwrap_err().kind(), ErrorKind::Fenced);
}

#[tokio::test(start_paused = true)]
async fn offsets_that_the_broker_cannot_fence_abort_their_transaction() {
    let target = target(1).await;
    target.broker().cap_version(ApiKey::TXN_OFFSET_COMMIT, 2);
    target.fill(0, 0..1).await;
    let mut consumer = target.member().set("enable.auto.commit", false).build().await.unwrap();
    let records = consumer.poll().await.unwrap();
    let mut producer = target.transactional().build_transactional().await.unwrap();
    let transaction = holding(&target, &mut producer, 1).await;
    transaction.add_offsets(&consumer, &records).await.unwrap();
    let error = transaction.commit().await.unwrap_err();
    assert_eq!((error.kind(), error.is_retriable()), (ErrorKind::TransactionAborted, false));
    assert!(error.to_string().contains("TxnOffsetCommit version 3"), "{error}");
    assert_eq!(visible(&target).await, [0]);
    assert_ne!(target.committed(0).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_stays_busy_is_warned_of() {
    under_both_versions(async |target, mut producer| {
        let log = Log::start();
        target.broker().inject(Fault::on(ApiKey::END_TXN).error(ErrorCode::CONCURRENT_TRANSACTIONS).until_released());
        drop(holding(target, &mut producer, 1).await);
        tokio::time::sleep(Duration::from_secs(20)).await;
        assert_eq!(log.lines_with(&["WARN", "a transaction makes no progress", "CONCURRENT_TRANSACTIONS"]).len(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_processor_does_not_follow_a_replaced_coordinator_back_past_its_own_commit() {
    let target = target(2).await;
    target.create(1, &[]).await;
    target.fill(0, 0..3).await;
    let tap = Tap::new(&target.endpoint);
    let input = target.grouped_on(&tap.client().build().await.unwrap()).subscribe([&target.topic]).max_poll_records(1);
    let mut processor =
        Processor::new(input, target.transactional().build_transactional().await.unwrap()).await.unwrap();
    for _ in 0..2 {
        assert_eq!(processor.next_step().await.unwrap().commit().await.unwrap(), StepOutcome::Committed);
    }
    for stale in [1, -1] {
        tap.rewrite::<OffsetFetchRequest>(move |it| it.groups[0].topics[0].partitions[0].committed_offset = stale);
        for _ in 0..2 {
            let dropped = processor.next_step().await.unwrap();
            assert_eq!(dropped.records().iter().next().unwrap().offset(), 2);
        }
    }
}
