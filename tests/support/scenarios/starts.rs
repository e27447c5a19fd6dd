//! With `auto.offset.reset` unset, a group starts at the end of a topic that it has never read, and then skips nothing.

use std::time::Duration;

use ottla::{Client, Consumer, ConsumerBuilder, Event, Processor, Record, SkipReason, StepOutcome};

use crate::{Target, idle, number, read};

async fn started(builder: ConsumerBuilder) -> Consumer {
    let consumer = builder.build().await.unwrap();
    consumer.wait_until_assigned().await.unwrap();
    consumer
}

async fn run_once(builder: ConsumerBuilder) {
    started(builder).await.close().await.unwrap();
}

/// The next jump, which must come before any record.
async fn next_skip(consumer: &mut Consumer) -> (i64, i64, SkipReason) {
    loop {
        match consumer.next_event().await.unwrap() {
            Event::Skipped(skipped) => return (skipped.from_offset(), skipped.to_offset(), skipped.reason()),
            Event::Records(records) => panic!("{records:?} came with no event"),
            _ => {}
        }
    }
}

/// A client that never makes a deleted topic again.
async fn client_that_creates_nothing(target: &Target) -> Client {
    Client::builder().endpoint(&target.endpoint).allow_auto_create_topics(false).connect().await.unwrap()
}

pub async fn members_of_a_new_group_replay_nothing(target: &Target) {
    target.create(4, &[]).await;
    for partition in 0..4 {
        target.fill(partition, -3..0).await;
    }
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    let mut members = tokio::task::JoinSet::new();
    let mut handles = Vec::new();
    for _ in 0..3 {
        let mut consumer = target.member_at_defaults().await.build().await.unwrap();
        let sender = sender.clone();
        handles.push(consumer.handle());
        members.spawn(async move {
            loop {
                sender.send(read(&mut consumer, 1).await).unwrap();
            }
        });
    }
    for handle in handles {
        handle.wait_until_assigned().await.unwrap();
    }
    for partition in 0..4 {
        while target.committed(partition).await.is_none() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        target.fill(partition, 0..1).await;
        assert_eq!(received.recv().await.unwrap(), [0]);
    }
}

pub async fn after_retention_what_is_left_is_read(target: &Target) {
    target.create(1, &[]).await;
    run_once(target.member_at_defaults().await).await;
    target.fill(0, 0..100).await;
    target.client.admin().delete_records([((&*target.topic, 0), 10)]).await.all().unwrap();
    let mut consumer = target.member_at_defaults().await.build().await.unwrap();
    assert_eq!(next_skip(&mut consumer).await, (0, 10, SkipReason::OutOfRange));
    assert_eq!(read(&mut consumer, 90).await, Vec::from_iter(10..100));
}

pub async fn past_the_end_a_seek_goes_to_the_end_and_a_commit_to_the_beginning(target: &Target) {
    target.create(1, &[]).await;
    target.fill(0, 0..3).await;
    let partition = (&*target.topic, 0);
    target.client.admin().set_group_offsets(&target.group, [(partition, 50)]).await.all().unwrap();
    let mut consumer = target.member_at_defaults().await.build().await.unwrap();
    assert_eq!(next_skip(&mut consumer).await, (50, 0, SkipReason::OutOfRange));
    assert_eq!(read(&mut consumer, 3).await, [0, 1, 2]);
    consumer.seek(partition, 50).await.unwrap();
    assert_eq!(next_skip(&mut consumer).await, (50, 3, SkipReason::OutOfRange));
}

pub async fn a_topic_that_is_made_again_is_read_from_its_start(target: &Target) {
    target.create(1, &[]).await;
    let client = client_that_creates_nothing(target).await;
    let mut member = started(target.at_defaults_on(&client).subscribe([&target.topic])).await;
    let mut alone = started(client.consumer().assign([(&*target.topic, 0)])).await;
    for (round, pause) in [Duration::ZERO, Duration::from_secs(2)].into_iter().enumerate() {
        if round == 0 {
            target.fill(0, 0..20).await;
            assert_eq!((read(&mut member, 20).await.len(), read(&mut alone, 20).await.len()), (20, 20));
        }
        target.client.admin().delete_topic(&target.topic).await.unwrap();
        assert!(member.poll_timeout(pause).await.unwrap().is_empty());
        target.create_again(1).await;
        target.fill(0, 100..120).await;
        for consumer in [&mut member, &mut alone] {
            assert_eq!(next_skip(consumer).await, (20, 0, SkipReason::TopicRecreated));
            assert_eq!(read(consumer, 20).await, Vec::from_iter(100..120));
        }
    }
}

pub async fn partitions_added_between_two_runs_are_read_from_their_start(target: &Target) {
    target.create(1, &[]).await;
    target.fill(0, -5..0).await;
    run_once(target.member_at_defaults().await).await;
    target.client.admin().create_partitions(&target.topic, 3).await.unwrap();
    target.fill(2, 0..30).await;
    let mut consumer = target.member_at_defaults().await.build().await.unwrap();
    assert_eq!(read(&mut consumer, 30).await, Vec::from_iter(0..30));
}

pub async fn a_match_that_appeared_between_two_runs_is_read_from_its_start(target: &Target) {
    target.create(1, &[]).await;
    target.fill(0, -5..0).await;
    let matching = || target.at_defaults_on(&target.client).subscribe_matching(format!("{}.*", target.topic));
    run_once(matching()).await;
    let other = target.create_other(1).await;
    target.producer(&[]).await.send(Record::to(&other).value("7")).await.unwrap();
    assert_eq!(read(&mut matching().build().await.unwrap(), 1).await, [7]);
}

pub async fn a_program_that_fails_before_its_first_commit_loses_nothing(target: &Target) {
    target.create(1, &[]).await;
    target.fill(0, -5..0).await;
    let mut consumer = started(target.member_at_defaults().await.auto_commit(false)).await;
    target.fill(0, 0..3).await;
    assert_eq!(read(&mut consumer, 3).await, [0, 1, 2]);
    idle(&mut consumer, 0).await;
    consumer.close().await.unwrap();
    let mut consumer = target.member_at_defaults().await.auto_commit(false).build().await.unwrap();
    assert_eq!(read(&mut consumer, 3).await, [0, 1, 2]);
}

pub async fn a_step_over_a_deleted_topic_leaves_no_offset_in_the_new_one(target: &Target) {
    target.create(1, &[]).await;
    let input = target.at_defaults_on(&client_that_creates_nothing(target).await).subscribe([&target.topic]);
    let producer = target.transactional().build_transactional().await.unwrap();
    let mut processor = Processor::new(input, producer).await.unwrap();
    processor.consumer().wait_until_assigned().await.unwrap();
    target.fill(0, 0..300).await;
    for is_back_before_the_commit in [false, true] {
        let step = processor.next_step().await.unwrap();
        assert_eq!(step.records().peek().next().map(|first| first.offset()), Some(0));
        target.client.admin().delete_topic(&target.topic).await.unwrap();
        let make_again = async {
            tokio::time::sleep(Duration::from_secs(2)).await;
            target.create_again(1).await;
            target.fill(0, 1000..2000).await;
        };
        let outcome = if is_back_before_the_commit {
            make_again.await;
            step.commit().await
        } else {
            tokio::join!(step.commit(), make_again).0
        };
        assert_eq!(outcome.unwrap(), StepOutcome::Aborted);
    }
    let mut processed = Vec::new();
    while processed.len() < 1000 {
        let step = processor.next_step().await.unwrap();
        let numbers = Vec::from_iter(step.records().iter().map(number));
        if step.commit().await.unwrap() == StepOutcome::Committed {
            processed.extend(numbers);
        }
    }
    assert_eq!(processed, Vec::from_iter(1000..2000));
}
