//! Where reading starts when offsets expire, metadata is old, or a commit is slow.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use ottla::{ApiKey, Client, ErrorCode, Event, Offset, OffsetReset, Offsets, Processor, StepOutcome};
use ottla_broker::{Broker, Fault};
use ottla_protocol::messages::{fetch::FetchRequest, metadata::MetadataRequest};
use ottla_tests::{Tap, Target, idle, read};

#[tokio::test(start_paused = true)]
async fn a_quiet_partitions_offset_outlives_its_retention_and_an_operators_reset_stands() {
    let broker =
        || Broker::builder().set("offsets.retention.minutes", 1).set("offsets.retention.check.interval.ms", 1000);
    let [by_hand, subscribed] = Target::for_each_protocol(broker).await;
    for (target, assigns) in [(by_hand, true), (subscribed, false)] {
        target.create(1, &[]).await;
        target.fill(0, 0..5).await;
        let partition = (&*target.topic, 0);
        let builder = if assigns { target.grouped().assign([partition]) } else { target.member() };
        let mut consumer = builder.build().await.unwrap();
        read(&mut consumer, 5).await;
        idle(&mut consumer, 10).await;
        if assigns {
            target.client.admin().set_group_offsets(&target.group, [(partition, 2)]).await.all().unwrap();
        }
        idle(&mut consumer, 200).await;
        consumer.close().await.unwrap();
        tokio::time::sleep(Duration::from_secs(10)).await;
        assert_eq!(target.committed(0).await, Some(if assigns { 2 } else { 5 }));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deposed_leader_that_says_out_of_range_is_not_believed() {
    for reset in [None, Some(OffsetReset::Latest)] {
        let target = Target::on(Broker::builder().nodes(2).start().await.unwrap()).await;
        let partition = (&*target.topic, 0);
        target.client.admin().create_topic(ottla::NewTopic::new(&target.topic).replicas([[1, 2]])).await.unwrap();
        target.broker().move_leader(partition, 2).await.unwrap();
        target.fill(0, 0..10).await;
        let earlier = target.grouped().assign([partition]).build().await.unwrap();
        earlier.commit(Offsets::new().with(partition, Offset::new(5).with_leader_epoch(1))).await.unwrap();
        earlier.close().await.unwrap();

        let (tap, is_stale) = (Tap::new(&target.endpoint), Arc::new(AtomicBool::new(true)));
        let stale = is_stale.clone();
        tap.rewrite::<MetadataRequest>(move |response| {
            for partition in response.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
                partition.leader_epoch -= i32::from(stale.load(Ordering::SeqCst));
            }
        });
        tap.rewrite::<FetchRequest>(|response| {
            let partitions = response.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
            for data in partitions.filter(|data| data.error_code == ErrorCode::FENCED_LEADER_EPOCH) {
                data.error_code = ErrorCode::OFFSET_OUT_OF_RANGE;
                data.current_leader.leader_id = -1;
            }
        });
        let builder = target.at_defaults_on(&tap.client().build().await.unwrap()).subscribe([&target.topic]);
        let mut consumer =
            reset.into_iter().fold(builder, |builder, reset| builder.auto_offset_reset(reset)).build().await.unwrap();
        idle(&mut consumer, 60).await;
        assert!(tap.requests::<FetchRequest>().len() > 2);
        is_stale.store(false, Ordering::SeqCst);
        assert_eq!(read(&mut consumer, 5).await, [5, 6, 7, 8, 9]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_answer_without_a_leader_does_not_make_a_topic_new() {
    for by_pattern in [false, true] {
        for target in Target::for_each_protocol(Broker::builder).await {
            target.create(1, &[]).await;
            target.fill(0, -5..0).await;
            let builder = target.at_defaults_on(&Client::connect(&target.endpoint).await.unwrap());
            let builder =
                if by_pattern { builder.subscribe_matching("topic-.*") } else { builder.subscribe([&target.topic]) };
            let fault = Fault::on(ApiKey::METADATA).error(ErrorCode::LEADER_NOT_AVAILABLE).times(2);
            let fault = target.broker().inject(fault);
            let mut consumer = builder.build().await.unwrap();
            consumer.wait_until_assigned().await.unwrap();
            target.fill(0, 0..1).await;
            assert_eq!((read(&mut consumer, 1).await, fault.hits()), (vec![0], 2));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_record_is_given_before_the_group_has_its_start() {
    let target = Target::in_memory().await;
    target.create(1, &[]).await;
    let held = target.broker().inject(Fault::on(ApiKey::OFFSET_COMMIT).delay(Duration::MAX).until_released());
    let mut consumer = target.member_at_defaults().await.build().await.unwrap();
    held.wait_for_hits(1).await;
    target.fill(0, 0..3).await;
    idle(&mut consumer, 2).await;
    held.release();
    assert_eq!((read(&mut consumer, 3).await, target.committed(0).await), (vec![0, 1, 2], Some(0)));
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_moves_before_its_start_is_found_is_not_replayed() {
    for target in Target::for_each_protocol(Broker::builder).await {
        target.create(2, &[]).await;
        target.fill(0, -5..0).await;
        target.fill(1, -5..0).await;
        let slow = Fault::on(ApiKey::LIST_OFFSETS).delay(Duration::from_secs(3));
        let slow = target.broker().inject(slow);
        let mut first = target.member_at_defaults().await.build().await.unwrap();
        slow.wait_for_hits(1).await;
        let mut second = target.member_at_defaults().await.build().await.unwrap();
        let written_meanwhile = async {
            tokio::time::sleep(Duration::from_secs(4)).await;
            assert_eq!((target.committed(0).await, target.committed(1).await), (Some(5), Some(5)));
        };
        tokio::join!(idle(&mut first, 10), idle(&mut second, 10), written_meanwhile);
        assert_eq!((first.assignment().len(), second.assignment().len()), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_leaves_no_offset_in_a_topic_that_its_pattern_saw_deleted_and_has_not_seen_made_again() {
    for target in Target::for_each_protocol(Broker::builder).await {
        target.create(1, &[]).await;
        let client = Client::connect(&target.endpoint).await.unwrap();
        let input = target.at_defaults_on(&client).subscribe_matching(&*target.topic);
        let producer = target.transactional().build_transactional().await.unwrap();
        let mut processor = Processor::new(input, producer).await.unwrap();
        processor.consumer().wait_until_assigned().await.unwrap();
        target.fill(0, 0..5).await;
        let step = processor.next_step().await.unwrap();

        target.client.admin().delete_topic(&target.topic).await.unwrap();
        tokio::time::sleep(Duration::from_millis(700)).await;
        target.create_again(1).await;
        assert_eq!(step.commit().await.unwrap(), StepOutcome::Aborted);
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_by_name_does_not_land_on_a_topic_that_was_made_again_unnoticed() {
    let target = Target::in_memory().await;
    target.broker().cap_version(ApiKey::OFFSET_COMMIT, 9);
    target.create(1, &[]).await;
    let partition = (&*target.topic, 0);
    let mut consumer = target
        .at_defaults_on(&Client::connect(&target.endpoint).await.unwrap())
        .assign([partition])
        .set("client.id", "blind")
        .build()
        .await
        .unwrap();
    consumer.wait_until_assigned().await.unwrap();
    target.fill(0, 0..5).await;
    let records = consumer.poll().await.unwrap();
    consumer.pause(partition).await.unwrap();
    tokio::time::sleep(Duration::from_secs(3)).await;

    let blind = target
        .broker()
        .inject(Fault::on(ApiKey::LIST_OFFSETS).client_id("blind").delay(Duration::MAX).until_released());
    target.client.admin().delete_topic(&target.topic).await.unwrap();
    target.create_again(1).await;
    assert_eq!(consumer.commit(&records).await.unwrap_err().kind(), ottla::ErrorKind::StaleOffsets);
    blind.release();
    target.fill(0, 10..20).await;
    consumer.resume(partition).await.unwrap();
    assert!(matches!(consumer.next_event().await.unwrap(), Event::Skipped(_)));
    assert_eq!(read(&mut consumer, 10).await, Vec::from_iter(10..20));
}

#[tokio::test(start_paused = true)]
async fn a_quiet_match_that_is_hidden_for_a_moment_keeps_its_offset() {
    let broker =
        || Broker::builder().set("offsets.retention.minutes", 1).set("offsets.retention.check.interval.ms", 1000);
    for target in Target::for_each_protocol(broker).await {
        target.create(1, &[]).await;
        target.fill(0, 0..5).await;
        target.create_other(1).await;
        let tap = Tap::new(&target.endpoint);
        let is_hidden = Arc::new(AtomicBool::new(false));
        let (hides, name) = (is_hidden.clone(), target.topic.clone());
        tap.rewrite::<MetadataRequest>(move |response| {
            response.topics.retain(|topic| !hides.load(Ordering::SeqCst) || topic.name.as_deref() != Some(&*name));
        });
        let client = tap.client().set("metadata.max.age.ms", 1000).build().await.unwrap();
        let mut consumer = target.at_defaults_on(&client).subscribe_matching("topic-.*").build().await.unwrap();
        idle(&mut consumer, 200).await;
        is_hidden.store(true, Ordering::SeqCst);
        idle(&mut consumer, 15).await;
        assert_eq!(consumer.assignment().len(), 1);
        assert_eq!(target.committed(0).await, Some(5));
    }
}

#[tokio::test(start_paused = true)]
async fn under_the_consumer_protocol_a_topic_that_is_made_again_is_read_only_once_it_is_assigned() {
    let target = Target::with_consumer_protocol(Target::in_memory()).await;
    target.create(1, &[]).await;
    let mut consumer = target.member_at_defaults().await.build().await.unwrap();
    idle(&mut consumer, 5).await;
    // The coordinator is free to give the new topic to another member, since this one holds only the old.
    let held = target.broker().inject(Fault::on(ApiKey::CONSUMER_GROUP_HEARTBEAT).delay(Duration::MAX));
    held.wait_for_hits(1).await;
    target.client.admin().delete_topic(&target.topic).await.unwrap();
    target.create_again(1).await;
    target.fill(0, 0..3).await;
    idle(&mut consumer, 3).await;
    assert_eq!(target.committed(0).await, None);
    held.release();
    assert_eq!(read(&mut consumer, 3).await, [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn the_broker_shows_no_offset_of_a_deleted_topic_while_it_cannot_write_the_tombstone() {
    let target = Target::on(Broker::builder().nodes(2).set("min.insync.replicas", 2).start().await.unwrap()).await;
    let (admin, broker) = (target.client.admin(), target.broker());
    target.create(1, &[]).await;
    admin.set_group_offsets(&target.group, [((&*target.topic, 0), 0)]).await.all().unwrap();
    broker.stop_node(2).await.unwrap();
    admin.delete_topic(&target.topic).await.unwrap();
    assert!(broker.group_offsets(&target.group).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_jump_that_only_a_marker_follows_ends_after_the_marker() {
    let target = Target::in_memory().await;
    target.create(1, &[]).await;
    let partition = (&*target.topic, 0);
    let mut producer = target.transactional().build_transactional().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.send(target.record().value("1")).await.unwrap();
    transaction.commit().await.unwrap();
    target.client.admin().delete_records([(partition, 1)]).await.all().unwrap();

    let mut consumer = target.client.consumer().assign([partition]).build().await.unwrap();
    consumer.seek(partition, 0).await.unwrap();
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert!(matches!(consumer.next_event().await.unwrap(), Event::Skipped(_)));
    assert_eq!(consumer.lag(partition).await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_runs_for_a_moment_now_and_then_keeps_its_offset() {
    let broker = Broker::builder().set("offsets.retention.minutes", 1).set("offsets.retention.check.interval.ms", 1000);
    let target = Target::on(broker.start().await.unwrap()).await;
    target.create(1, &[]).await;
    target.fill(0, -5..0).await;
    for _ in 0..5 {
        let mut job = target.at_defaults_on(&target.client).assign([(&*target.topic, 0)]).build().await.unwrap();
        idle(&mut job, 1).await;
        job.close().await.unwrap();
        tokio::time::sleep(Duration::from_secs(40)).await;
        assert_eq!(target.committed(0).await, Some(5));
    }
}
