//! Auto-commit stores only what the program has shown to be done.

use std::time::Duration;

use ottla::{Consumer, ErrorKind, OwnedRecord, Processor, Record, StepOutcome};
use tokio::{sync::mpsc, task::JoinSet};

use crate::{Target, idle, number, read, take, values};

/// A member on a topic with `count` numbers, whose auto-commit is always due.
async fn member_with(target: &Target, count: i64) -> Consumer {
    target.create(1, &[]).await;
    target.fill(0, 0..count).await;
    target.member().auto_commit_interval(Duration::from_millis(1)).build().await.unwrap()
}

pub async fn polls_that_are_kept_count_only_if_the_program_polls_after_dropping_them(target: &Target) {
    let mut consumer = member_with(target, 3000).await;
    let mut kept = Vec::new();
    while kept.iter().map(ottla::Records::len).sum::<usize>() < 3000 {
        kept.push(consumer.poll().await.unwrap());
    }
    let first = kept.remove(0).len() as i64;
    idle(&mut consumer, 0).await;
    // The write of the others fails, and `?` drops them.
    drop(kept);
    consumer.close().await.unwrap();
    assert_eq!(target.committed(0).await, Some(first));
}

pub async fn records_sent_to_a_writer_are_committed_up_to_its_last_ack(target: &Target) {
    let mut consumer = member_with(target, 2000).await;
    let (sender, mut receiver) = mpsc::channel::<OwnedRecord>(1000);
    let writer = tokio::spawn(async move {
        while let Some(record) = receiver.recv().await.filter(|record| record.offset() < 100) {
            record.ack();
        }
    });
    'reading: while let Ok(records) = consumer.poll().await {
        for record in &records {
            if sender.send(record.to_owned()).await.is_err() {
                break 'reading;
            }
        }
    }
    writer.await.unwrap();
    consumer.close().await.unwrap();
    assert_eq!(target.committed(0).await, Some(100));
}

pub async fn tasks_that_are_aborted_commit_nothing(target: &Target) {
    let mut consumer = member_with(target, 200).await;
    let mut tasks = JoinSet::new();
    for record in take(&mut consumer, 200).await {
        tasks.spawn(async move {
            std::future::pending::<()>().await;
            record.ack();
        });
    }
    idle(&mut consumer, 0).await;
    tasks.shutdown().await;
    consumer.close().await.unwrap();
    assert_eq!(target.committed(0).await, Some(0));
}

pub async fn a_loop_that_fails_and_polls_on_sees_the_rest_and_with_retry_all_of_the_poll(target: &Target) {
    target.create(2, &[]).await;
    target.fill(0, 0..600).await;
    target.fill(1, 600..1200).await;
    for (auto_commit, retries) in [(false, false), (false, true), (true, false)] {
        let mut consumer = target.member().auto_commit(auto_commit).build().await.unwrap();
        let mut seen = vec![0; 1200];
        let mut retried = Vec::new();
        while seen.contains(&0) || retried.iter().any(|number: &usize| seen[*number] < 2) {
            let records = consumer.poll().await.unwrap();
            assert!(format!("{records:?}").contains("offset") && !records.offsets_after(999).is_empty());
            let mut in_this_poll = Vec::new();
            for number in records.iter().map(|record| number(record) as usize) {
                seen[number] += 1;
                in_this_poll.push(number);
                if number % 600 == 10 && seen[number] == 1 {
                    if retries {
                        records.retry();
                        retried.append(&mut in_this_poll);
                    }
                    break;
                }
            }
        }
        let expected = |number| 1 + retried.iter().filter(|retried| **retried == number).count();
        assert_eq!(seen, Vec::from_iter((0..1200).map(expected)));
        assert_eq!(retried.is_empty(), !retries);
        consumer.close().await.unwrap();
    }
}

pub async fn what_another_task_drops_is_an_error_and_comes_again(target: &Target) {
    let mut consumer = member_with(target, 5).await;
    let mut records = take(&mut consumer, 5).await;
    let in_flight = records.remove(0);
    let worker = async move {
        let clone = records[0].clone();
        drop(records);
        clone.ack();
    };
    tokio::spawn(worker).await.unwrap();
    let error = consumer.poll().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unacknowledged);
    assert!(["offset 2", "ack()", "commit", "detach()"].iter().all(|part| error.to_string().contains(part)), "{error}");

    let poll = consumer.poll().await.unwrap();
    tokio::spawn(async move { assert_eq!(Vec::from_iter(poll.iter().map(number)), [2, 3, 4]) }).await.unwrap();
    assert_eq!(consumer.poll().await.unwrap_err().kind(), ErrorKind::Unacknowledged);

    let (poll, handle) = (consumer.poll().await.unwrap(), consumer.handle());
    in_flight.ack();
    tokio::spawn(async move { handle.commit(poll.offsets_after(2)).await.unwrap() }).await.unwrap();
    assert!(consumer.poll().await.unwrap_err().to_string().contains("offset 4"));

    let poll = consumer.poll().await.unwrap();
    tokio::spawn(async move { poll.ack() }).await.unwrap();
    idle(&mut consumer, 0).await;
    consumer.close().await.unwrap();
    assert_eq!(target.committed(0).await, Some(5));
}

pub async fn detached_records_hold_no_commit(target: &Target) {
    let mut consumer = member_with(target, 3).await;
    let cache = Vec::from_iter(consumer.poll().await.unwrap().iter().map(|record| record.detach()));
    idle(&mut consumer, 0).await;
    consumer.close().await.unwrap();
    assert_eq!((values(&cache), cache[2].offset(), target.committed(0).await), (vec![0, 1, 2], 2, Some(3)));
}

pub async fn a_step_commits_only_the_records_that_were_reached(target: &Target) {
    target.create(1, &[]).await;
    target.fill(0, 0..5).await;
    let output = target.create_other(1).await;
    let producer = target.transactional().build_transactional().await.unwrap();
    let mut processor = Processor::new(target.member(), producer).await.unwrap();
    for (count, retries) in [(2, false), (1, true), (1, false), (9, false)] {
        let step = processor.next_step().await.unwrap();
        for record in step.records().iter().take(count) {
            step.enqueue(Record::to(&output).copy_from(&record)).await.unwrap();
        }
        if retries {
            step.records().retry();
        }
        assert_eq!(step.commit().await.unwrap(), if retries { StepOutcome::Aborted } else { StepOutcome::Committed });
    }
    let reader = target.client.consumer().assign([(output, 0)]).auto_offset_reset(ottla::OffsetReset::Earliest);
    assert_eq!(read(&mut reader.build().await.unwrap(), 5).await, [0, 1, 2, 3, 4]);
}

pub async fn offsets_of_an_aborted_transaction_come_again_unless_another_takes_them(target: &Target) {
    target.create(1, &[]).await;
    target.fill(0, 0..3).await;
    let mut consumer = target.member().auto_commit(false).max_poll_records(1).build().await.unwrap();
    let mut producer = target.transactional().build_transactional().await.unwrap();
    let mut seen = Vec::new();
    for attempts in [&[true][..], &[false], &[false, true], &[true]] {
        let records = consumer.poll().await.unwrap();
        seen.extend(records.iter().map(number));
        for commits in attempts {
            let transaction = producer.begin().await.unwrap();
            transaction.add_offsets(&consumer, &records).await.unwrap();
            if *commits {
                transaction.commit().await.unwrap();
            }
        }
    }
    assert_eq!(seen, [0, 1, 1, 2]);
}
