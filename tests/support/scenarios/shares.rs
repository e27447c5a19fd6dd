//! Share groups, which need Kafka 4.2, and 4.4 for dead letters.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use ottla::{
    ErrorCode, ErrorKind, NewTopic, OffsetReset, Record, ShareConsumer, ShareConsumerBuilder, ShareMessage,
    admin::{GroupState, GroupType, Resource, SettingChanges},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::eventually;
use crate::{Target, number, take, text};

/// Declares a test with the attribute `$test` for every scenario here, on the target that `$target` gives when awaited.
#[macro_export]
macro_rules! every_share_scenario {
    (#[$test:meta] $target:expr) => {
        $crate::every_scenario!(@each #[$test] $target;
            shares::only_what_is_released_or_dropped_comes_again,
            shares::members_take_turns_in_the_compressed_batches_of_one_partition,
            shares::a_new_group_starts_where_the_topic_ends_once_a_member_is_ready,
            shares::a_topic_or_a_partition_that_appears_later_is_read_from_its_start,
            shares::a_group_starts_some_while_ago,
            shares::a_lock_that_is_not_renewed_passes_to_another_member,
            shares::a_runner_keeps_its_long_jobs_and_acquires_no_others,
            shares::closing_sends_what_was_said_and_releases_the_rest,
            shares::the_broker_writes_dead_letters_for_what_is_rejected_or_never_accepted,
            shares::a_read_committed_group_passes_markers_and_aborted_records,
            shares::a_member_changes_its_topics_and_still_acknowledges_in_the_old_one,
            shares::a_share_group_is_described_moved_and_deleted_only_when_empty,
            shares::a_group_is_moved_straight_after_an_idle_member_closes,
            shares::the_name_of_a_consumer_group_is_refused,
        );
    };
}

/// Long enough for a renewal to get through on a busy machine.
const LOCK: Duration = Duration::from_secs(4);
const SHORT_LOCK: (&str, &str) = ("share.record.lock.duration.ms", "4000");

impl Target {
    /// A member of the test's share group that reads its topic.
    pub fn share_member(&self) -> ShareConsumerBuilder {
        self.client.share_consumer().group(&self.group).subscribe([&self.topic])
    }

    /// Gives the test's group these settings too.
    pub async fn start_share_group_at_the_beginning(&self, settings: &[(&str, &str)]) {
        let changes = SettingChanges::new().set("share.auto.offset.reset", "earliest");
        let changes = settings.iter().fold(changes, |changes, (name, value)| changes.set(*name, value));
        self.client.admin().alter_settings(Resource::Group(self.group.clone()), changes).await.unwrap();
    }

    /// Waits until the test's share group has so many offsets unfinished.
    pub async fn until_share_lag_is(&self, lag: i64) {
        eventually(async || {
            let offsets = self.client.admin().share_group_offsets(&self.group).await.unwrap();
            !offsets.is_empty() && offsets.values().map(|offset| offset.lag()).sum::<Option<i64>>() == Some(lag)
        })
        .await;
    }

    /// Creates the test's topic with one partition of `count` numbers, for a share group with these settings.
    pub async fn queue(&self, count: i64, settings: &[(&str, &str)]) {
        self.create(1, &[]).await;
        self.fill(0, 0..count).await;
        self.start_share_group_at_the_beginning(settings).await;
    }
}

/// The next message, which must be this delivery of this number.
pub async fn expect(consumer: &mut ShareConsumer, expected: i64, delivery_count: u32) -> ShareMessage {
    let message = consumer.recv().await.unwrap();
    assert_eq!((number(message.view()), message.delivery_count()), (expected, delivery_count));
    message
}

pub async fn only_what_is_released_or_dropped_comes_again(target: &Target) {
    target.queue(4, &[]).await;
    let mut consumer = target.share_member().max_poll_records(1).build().await.unwrap();
    expect(&mut consumer, 0, 1).await.ack().await.unwrap();
    expect(&mut consumer, 1, 1).await.reject().await.unwrap();
    expect(&mut consumer, 2, 1).await.release().await.unwrap();
    drop(expect(&mut consumer, 2, 2).await);
    target.until_share_lag_is(2).await;
    let mut rest = BTreeMap::new();
    while rest.len() < 2 {
        let message = consumer.recv().await.unwrap();
        rest.insert(number(message.view()), message.delivery_count());
        message.ack();
    }
    assert_eq!(rest, [(2, 3), (3, 1)].into());
    target.until_share_lag_is(0).await;
    let stats = consumer.stats();
    assert_eq!((stats.records(), stats.unacknowledged_messages(), stats.failed_commits()), (6, 0, 0));
    consumer.close().await.unwrap();
}

pub async fn members_take_turns_in_the_compressed_batches_of_one_partition(target: &Target) {
    target.create(1, &[]).await;
    target.start_share_group_at_the_beginning(&[]).await;
    let producer = target.producer(&[("compression.type", "lz4")]).await;
    for value in 0..300 {
        producer.enqueue(target.record().value(value.to_string())).await.unwrap();
    }
    producer.close().await.unwrap();
    let mut members = Vec::new();
    for _ in 0..3 {
        members.push(target.share_member().max_poll_records(1).build().await.unwrap());
    }
    for value in 0..300 {
        expect(&mut members[value as usize % 3], value, 1).await.ack();
    }
    target.until_share_lag_is(0).await;
}

pub async fn a_new_group_starts_where_the_topic_ends_once_a_member_is_ready(target: &Target) {
    target.create(2, &[]).await;
    target.fill(0, 0..3).await;
    let first = target.share_member().build().await.unwrap();
    assert_eq!(first.wait_until_assigned().await.unwrap().len(), 2);
    first.close().await.unwrap();
    target.fill(0, 3..4).await;
    expect(&mut target.share_member().build().await.unwrap(), 3, 1).await.ack().await.unwrap();
}

pub async fn a_topic_or_a_partition_that_appears_later_is_read_from_its_start(target: &Target) {
    let mut first = target.share_member().set("allow.auto.create.topics", false).build().await.unwrap();
    assert!(tokio::time::timeout(Duration::from_secs(3), first.recv()).await.is_err());
    target.create(1, &[]).await;
    target.fill(0, 0..1).await;
    expect(&mut first, 0, 1).await.ack().await.unwrap();
    first.close().await.unwrap();
    target.client.admin().create_partitions(&target.topic, 2).await.unwrap();
    target.fill(1, 1..2).await;
    expect(&mut target.share_member().build().await.unwrap(), 1, 1).await.ack().await.unwrap();
}

pub async fn a_group_starts_some_while_ago(target: &Target) {
    target.create(1, &[]).await;
    let producer = target.producer(&[]).await;
    let now_ms = producer.send(Record::to(&target.create_other(1).await)).await.unwrap().timestamp_ms();
    for hours in [3, 1] {
        producer.send(target.record().value(hours.to_string()).timestamp_ms(now_ms - hours * 3_600_000)).await.unwrap();
    }
    let changes = SettingChanges::new().set("share.auto.offset.reset", "by_duration:PT2H");
    target.client.admin().alter_settings(Resource::Group(target.group.clone()), changes).await.unwrap();
    expect(&mut target.share_member().build().await.unwrap(), 1, 1).await.ack().await.unwrap();
}

pub async fn a_lock_that_is_not_renewed_passes_to_another_member(target: &Target) {
    target.queue(1, &[SHORT_LOCK]).await;
    let mut slow = target.share_member().renew_locks_for(Duration::ZERO).build().await.unwrap();
    let late = expect(&mut slow, 0, 1).await;
    let mut other = target.share_member().build().await.unwrap();
    let message = expect(&mut other, 0, 2).await;
    assert_eq!(late.reject().await.unwrap_err().kind(), ErrorKind::LockLost);
    message.ack().await.unwrap();
}

pub async fn a_runner_keeps_its_long_jobs_and_acquires_no_others(target: &Target) {
    target.queue(5, &[SHORT_LOCK]).await;
    let (started, mut starts) = mpsc::unbounded_channel();
    let (stop, stopped) = oneshot::channel::<()>();
    let runner = target.share_member().build().await.unwrap().into_runner().concurrency(2).shutdown_on(stopped);
    let running = runner.run(move |record| {
        started.send((number(record.view()), record.attempt())).unwrap();
        async {
            tokio::time::sleep(3 * LOCK).await;
            Ok::<_, Infallible>(())
        }
    });
    let beside = async {
        let mut jobs = [starts.recv().await.unwrap(), starts.recv().await.unwrap()];
        jobs.sort_unstable();
        assert_eq!(jobs, [(0, 1), (1, 1)]);
        stop.send(()).unwrap();
        let mut other = target.share_member().build().await.unwrap();
        for value in 2..5 {
            expect(&mut other, value, 1).await.ack();
        }
        tokio::select! {
            message = other.recv() => panic!("a running job was handed on: {message:?}"),
            () = target.until_share_lag_is(0) => {}
        }
    };
    tokio::join!(running, beside).0.unwrap();
}

pub async fn closing_sends_what_was_said_and_releases_the_rest(target: &Target) {
    target.queue(2, &[("share.record.lock.duration.ms", "60000")]).await;
    let mut first = target.share_member().max_poll_records(1).build().await.unwrap();
    let kept = expect(&mut first, 0, 1).await;
    let accepted = expect(&mut first, 1, 1).await.ack();
    first.close().await.unwrap();
    accepted.await.unwrap();
    assert_eq!(kept.ack().await.unwrap_err().kind(), ErrorKind::LockLost);
    assert_eq!(target.client.admin().describe_group(&target.group).await.unwrap().state(), GroupState::Empty);
    let mut second = target.share_member().build().await.unwrap();
    let again = tokio::time::timeout(Duration::from_secs(45), expect(&mut second, 0, 2)).await;
    again.expect("the lock had to expire").ack().await.unwrap();
    target.until_share_lag_is(0).await;
}

pub async fn the_broker_writes_dead_letters_for_what_is_rejected_or_never_accepted(target: &Target) {
    let letters = format!("dlq.{}", target.topic);
    let topic = NewTopic::new(&letters).partitions(1).set("errors.deadletterqueue.group.enable", true);
    target.client.admin().create_topic(topic).await.unwrap();
    let settings = [
        ("share.delivery.count.limit", "2"),
        ("errors.deadletterqueue.topic.name", &*letters),
        ("errors.deadletterqueue.copy.record.enable", "true"),
    ];
    target.queue(2, &settings).await;
    let mut consumer = target.share_member().max_poll_records(1).build().await.unwrap();
    let reader = target.client.consumer().assign([(&*letters, 0)]).auto_offset_reset(OffsetReset::Earliest);
    let mut reader = reader.build().await.unwrap();
    let mut expect_letter = async |offset: &str, count, reason| {
        let letter = take(&mut reader, 1).await.remove(0);
        let headers = letter.headers().map(|it| (it.key().trim_start_matches("__dlq.errors."), text(it.value())));
        let expected = [
            ("topic", &*target.topic),
            ("partition", "0"),
            ("offset", offset),
            ("group", &target.group),
            ("delivery.count", count),
            ("message", reason),
        ];
        assert_eq!((text(letter.value()), BTreeMap::from_iter(headers)), (offset, expected.into()));
    };
    expect(&mut consumer, 0, 1).await.reject().await.unwrap();
    expect_letter("0", "1", "Offset rejected by client.").await;
    expect(&mut consumer, 1, 1).await.release().await.unwrap();
    expect(&mut consumer, 1, 2).await.release().await.unwrap();
    expect_letter("1", "2", "Offset delivery count exceeded the threshold.").await;
    target.until_share_lag_is(0).await;
}

pub async fn a_read_committed_group_passes_markers_and_aborted_records(target: &Target) {
    target.queue(0, &[("share.isolation.level", "read_committed")]).await;
    let mut producer = target.transactional().build_transactional().await.unwrap();
    for value in 0..4 {
        let transaction = producer.begin().await.unwrap();
        transaction.send(target.record().value(value.to_string())).await.unwrap();
        if value % 2 == 0 { transaction.abort().await.unwrap() } else { transaction.commit().await.unwrap() }
    }
    let mut consumer = target.share_member().build().await.unwrap();
    expect(&mut consumer, 1, 1).await.ack();
    expect(&mut consumer, 3, 1).await.ack();
    tokio::select! {
        message = consumer.recv() => panic!("{message:?}"),
        () = target.until_share_lag_is(0) => {}
    }
}

pub async fn a_member_changes_its_topics_and_still_acknowledges_in_the_old_one(target: &Target) {
    target.queue(1, &[]).await;
    let other = target.create_other(1).await;
    target.producer(&[]).await.send(Record::to(&other).value("7")).await.unwrap();
    let mut consumer = target.share_member().build().await.unwrap();
    let old = expect(&mut consumer, 0, 1).await;
    consumer.subscribe([&other]).await.unwrap();
    expect(&mut consumer, 7, 1).await.ack().await.unwrap();
    old.ack().await.unwrap();
    target.fill(0, 1..2).await;
    target.producer(&[]).await.send(Record::to(&other).value("8")).await.unwrap();
    expect(&mut consumer, 8, 1).await.ack().await.unwrap();
    assert_eq!(consumer.assignment(), [(&*other, 0).into()]);
}

pub async fn a_share_group_is_described_moved_and_deleted_only_when_empty(target: &Target) {
    target.queue(3, &[]).await;
    let admin = target.client.admin();
    let partition = (&*target.topic, 0);
    let mut consumer = target.share_member().max_poll_records(1).build().await.unwrap();
    expect(&mut consumer, 0, 1).await.ack().await.unwrap();
    let listed = admin.list_groups().await.unwrap().into_iter().find(|group| group.id() == target.group).unwrap();
    assert_eq!((listed.group_type(), listed.state()), (GroupType::Share, GroupState::Stable));
    let described = admin.describe_group(&target.group).await.unwrap();
    assert_eq!(described.members()[0].assignment(), [partition.into()]);
    assert_eq!(Some(described.members()[0].id()), consumer.stats().member_id());
    let offset = admin.share_group_offsets(&target.group).await.unwrap().remove(&partition.into()).unwrap();
    // Kafka's start offset is one acknowledgement behind.
    assert!(matches!((offset.start_offset(), offset.lag()), (Some(0 | 1), Some(2))), "{offset:?}");
    let refusals = [
        admin.set_share_group_offsets(&target.group, [(partition, 0)]).await.all().map(drop),
        admin.delete_share_group_offsets(&target.group, [&target.topic]).await.all().map(drop),
        admin.delete_group(&target.group).await,
    ];
    assert_eq!(refusals.map(|it| it.unwrap_err().code()), [Some(ErrorCode::NON_EMPTY_GROUP); 3]);
    consumer.close().await.unwrap();

    admin.set_share_group_offsets(&target.group, [(partition, 0)]).await.all().unwrap();
    let mut consumer = target.share_member().max_poll_records(1).build().await.unwrap();
    expect(&mut consumer, 0, 1).await.ack().await.unwrap();
    consumer.close().await.unwrap();
    admin.delete_share_group_offsets(&target.group, [&target.topic]).await.all().unwrap();
    assert!(admin.share_group_offsets(&target.group).await.unwrap().is_empty());
    admin.delete_group(&target.group).await.unwrap();
    assert_eq!(admin.describe_group(&target.group).await.unwrap_err().code(), Some(ErrorCode::GROUP_ID_NOT_FOUND));
}

pub async fn a_group_is_moved_straight_after_an_idle_member_closes(target: &Target) {
    target.queue(2, &[]).await;
    let mut idle = target.share_member().max_poll_records(1).set("fetch.max.wait.ms", 1500).build().await.unwrap();
    for value in 0..2 {
        expect(&mut idle, value, 1).await.ack().await.unwrap();
    }
    // This leaves a fetch parked.
    timeout(Duration::from_millis(100), idle.recv()).await.unwrap_err();
    idle.close().await.unwrap();

    target.client.admin().set_share_group_offsets(&target.group, [((&*target.topic, 0), 0)]).await.all().unwrap();
    let mut next = target.share_member().build().await.unwrap();
    timeout(Duration::from_secs(30), expect(&mut next, 0, 1)).await.expect("the move took effect").ack();
}

pub async fn the_name_of_a_consumer_group_is_refused(target: &Target) {
    target.create(1, &[]).await;
    target.client.admin().set_group_offsets(&target.group, [((&*target.topic, 0), 0)]).await.all().unwrap();
    let error = target.share_member().build().await.unwrap().recv().await.unwrap_err();
    assert!(error.to_string().contains("is not a share group"), "{error}");
}
