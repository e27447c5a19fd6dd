//! A group member's timers, and what auto-commit passes.

use std::time::Duration;

use ottla::{Client, Consumer, ErrorCode, ErrorKind, Event};
use ottla_broker::{ApiKey, Broker, Fault};
use ottla_tests::{Target, events_until_assigned, read, take};
use tokio::time::{Instant, sleep, timeout};

/// Longer than the default interval of auto-commit.
const A_WHILE: Duration = Duration::from_secs(6);

async fn filled() -> Target {
    let target = Target::in_memory().await;
    target.fill(0, 0..6).await;
    target
}

async fn poll_for_a_while(consumer: &mut Consumer) {
    assert!(consumer.poll_timeout(A_WHILE).await.unwrap().is_empty());
}

async fn expect_lost(consumer: &mut Consumer) {
    let event = consumer.next_event().await.unwrap();
    assert!(matches!(&event, Event::Lost(lost) if lost.partitions().len() == 1), "{event:?}");
}

#[tokio::test(start_paused = true)]
async fn a_groups_first_record_takes_no_time() {
    let (target, start) = (filled().await, Instant::now());
    read(&mut target.member().build().await.unwrap(), 6).await;
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_leader_assigns_partitions_that_were_added_while_it_joined() {
    let broker = Broker::builder().topic("t", 1).start().await.unwrap();
    let client = Client::connect(broker.endpoint()).await.unwrap();
    let other = Client::connect(broker.endpoint()).await.unwrap();
    let held = broker.inject(Fault::on(ApiKey::JOIN_GROUP).delay(A_WHILE));
    let consumer = client.consumer().group("g").subscribe(["t"]).build().await.unwrap();
    held.wait_for_hits(1).await;
    other.admin().create_partitions("t", 3).await.unwrap();
    held.release();
    assert_eq!(consumer.wait_until_assigned().await.unwrap().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn auto_commit_passes_a_poll_once_a_later_one_has_begun_and_its_records_are_dropped() {
    let target = filled().await;
    let mut consumer = target.member().max_poll_records(3).build().await.unwrap();
    read(&mut consumer, 3).await;
    sleep(A_WHILE).await;
    assert_eq!(target.committed(0).await, Some(0), "no later poll has begun");

    let kept = take(&mut consumer, 3).await.remove(1);
    poll_for_a_while(&mut consumer).await;
    assert_eq!(target.committed(0).await, Some(3), "one record of the second poll is still in use");
    drop(kept);
    sleep(A_WHILE).await;
    assert_eq!(target.committed(0).await, Some(3), "no poll has begun since the drop");
    poll_for_a_while(&mut consumer).await;
    assert_eq!(target.committed(0).await, Some(6));
}

#[tokio::test(start_paused = true)]
async fn auto_commit_never_passes_a_record_that_a_panic_dropped() {
    let target = filled().await;
    let mut consumer = target.member().max_poll_records(2).build().await.unwrap();
    read(&mut consumer, 2).await;
    let records = take(&mut consumer, 2).await;
    tokio::spawn(async move { assert!(records.is_empty(), "this test panics on purpose") }).await.unwrap_err();
    assert_eq!(consumer.poll().await.unwrap_err().kind(), ottla::ErrorKind::Unacknowledged);
    assert_eq!(read(&mut consumer, 2).await, [2, 3]);
    consumer.close().await.unwrap();
    assert_eq!(target.committed(0).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn an_error_in_reading_the_groups_offsets_is_not_taken_for_having_none() {
    let target = filled().await;
    let mut first = target.member().max_poll_records(4).build().await.unwrap();
    let records = first.poll().await.unwrap();
    first.commit(&records).await.unwrap();
    first.close().await.unwrap();
    for code in [ErrorCode::COORDINATOR_LOAD_IN_PROGRESS, ErrorCode::NOT_COORDINATOR, ErrorCode::UNSTABLE_OFFSET_COMMIT]
    {
        target.broker().inject(Fault::on(ApiKey::OFFSET_FETCH).error(code));
    }
    assert_eq!(read(&mut target.member().build().await.unwrap(), 2).await, [4, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_finds_the_coordinator_again_and_has_a_deadline() {
    let target = filled().await;
    let mut consumer = target.grouped().assign([(&*target.topic, 0)]).auto_commit(false).build().await.unwrap();
    let records = take(&mut consumer, 6).await;
    let lookups = target.broker().inject(Fault::on(ApiKey::FIND_COORDINATOR).until_released());
    target.broker().inject(Fault::on(ApiKey::OFFSET_COMMIT).error(ErrorCode::NOT_COORDINATOR));
    target.broker().inject(Fault::on(ApiKey::OFFSET_COMMIT).disconnect());
    consumer.commit(&records[1]).await.unwrap();
    assert_eq!((lookups.hits(), target.committed(0).await), (2, Some(2)));

    target.broker().inject(Fault::on(ApiKey::OFFSET_COMMIT).lose_reply().until_released());
    let start = Instant::now();
    let error = consumer.commit(&records[5]).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.may_have_been_written(), start.elapsed()),
        (ErrorKind::Timeout, true, Duration::from_secs(60))
    );
}

#[tokio::test(start_paused = true)]
async fn a_seek_voids_earlier_records_and_lets_the_commit_go_back() {
    let target = filled().await;
    let mut consumer = target.member().build().await.unwrap();
    let records = take(&mut consumer, 6).await;
    consumer.commit(&records[4]).await.unwrap();
    consumer.seek((&*target.topic, 0), 1).await.unwrap();
    assert_eq!(consumer.commit(&records[5]).await.unwrap_err().kind(), ErrorKind::StaleOffsets);
    let again = take(&mut consumer, 5).await;
    consumer.commit(&again[0]).await.unwrap();
    assert_eq!(target.committed(0).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_outlasts_max_poll_interval_loses_its_partitions_and_a_waiting_poll_does_not() {
    let target = filled().await;
    let mut consumer = target.member().max_poll_interval(Duration::from_secs(10)).build().await.unwrap();
    read(&mut consumer, 6).await;
    timeout(Duration::from_secs(100), consumer.next_event()).await.unwrap_err();

    target.fill(0, 6..7).await;
    let (records, start) = (consumer.poll().await.unwrap(), Instant::now());
    target.broker().inject(Fault::on(ApiKey::LEAVE_GROUP)).wait_for_hits(1).await;
    assert_eq!(start.elapsed(), Duration::from_secs(10));
    assert_eq!(consumer.commit(&records).await.unwrap_err().kind(), ErrorKind::StaleOffsets);
    expect_lost(&mut consumer).await;
    assert_eq!(read(&mut consumer, 1).await, [6]);
}

#[tokio::test(start_paused = true)]
async fn heartbeats_go_on_between_polls_and_records_stop_when_none_is_answered_for_a_session() {
    let target = filled().await;
    let builder = target.member().session_timeout(Duration::from_secs(10)).heartbeat_interval(Duration::from_secs(2));
    let mut consumer = builder.max_poll_records(1).build().await.unwrap();
    read(&mut consumer, 1).await;
    let heartbeats = target.broker().inject(Fault::on(ApiKey::HEARTBEAT).until_released());
    sleep(Duration::from_secs(21)).await;
    assert_eq!(heartbeats.hits(), 10);
    heartbeats.release();

    let silence = target.broker().inject(Fault::on_any().delay(Duration::from_secs(1000)).until_released());
    sleep(Duration::from_millis(8999)).await;
    assert_eq!(read(&mut consumer, 1).await, [1]);
    sleep(Duration::from_millis(1)).await;
    expect_lost(&mut consumer).await;
    silence.release();
    assert_eq!(read(&mut consumer, 1).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_the_coordinator_has_dropped_reports_the_loss_and_joins_again() {
    for code in [ErrorCode::UNKNOWN_MEMBER_ID, ErrorCode::ILLEGAL_GENERATION] {
        let target = filled().await;
        let mut consumer = target.member().auto_commit(false).build().await.unwrap();
        read(&mut consumer, 6).await;
        target.broker().inject(Fault::on(ApiKey::HEARTBEAT).error(code));
        expect_lost(&mut consumer).await;
        assert_eq!(read(&mut consumer, 6).await, Vec::from_iter(0..6));
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_waits_for_its_revoking_event_however_long_and_the_group_settles_in_one_round() {
    let target = filled().await;
    let mut slow = target.member().set("partition.assignment.strategy", "range").build().await.unwrap();
    read(&mut slow, 6).await;
    let joins = target.broker().inject(Fault::on(ApiKey::JOIN_GROUP).until_released());
    let mut patient = target.member().build().await.unwrap();
    let revoking = slow.next_event().await.unwrap();
    assert!(matches!(revoking, Event::Revoking(_)));
    // Several times the request timeout.
    timeout(Duration::from_secs(100), async { tokio::join!(slow.next_event(), patient.next_event()) })
        .await
        .unwrap_err();
    assert!(slow.assignment().len() == 1 && patient.assignment().is_empty());

    drop(revoking);
    let (Ok(Event::Assigned(one)), Ok(Event::Assigned(other))) = tokio::join!(slow.next_event(), patient.next_event())
    else {
        panic!()
    };
    // The newcomer joins twice, since its first attempt only gets it an id.
    assert_eq!((one.partitions().len() + other.partitions().len(), joins.hits()), (1, 3));
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_was_never_polled_does_not_hold_up_a_rebalance() {
    let target = Target::in_memory().await;
    target.create(2, &[]).await;
    let _unused = target.member().build().await.unwrap();
    sleep(A_WHILE).await;
    timeout(A_WHILE, events_until_assigned(&mut target.member().build().await.unwrap(), 1)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn close_keeps_its_deadline_with_the_broker_down_and_is_prompt_in_a_join_or_with_its_topic_deleted() {
    let ready_to_commit = async |target: &Target| {
        let mut consumer =
            target.member().set("allow.auto.create.topics", false).max_poll_records(1).build().await.unwrap();
        read(&mut consumer, 2).await;
        consumer
    };
    let target = filled().await;
    let (holder, joiner, start) =
        (ready_to_commit(&target).await, target.member().build().await.unwrap(), Instant::now());
    target.broker().inject(Fault::on(ApiKey::JOIN_GROUP).after(1)).wait_for_hits(1).await;
    joiner.close().await.unwrap();
    target.client.admin().delete_topic(&target.topic).await.unwrap();
    holder.close().await.unwrap();
    assert_eq!(start.elapsed(), Duration::ZERO);

    let target = filled().await;
    let (consumer, start) = (ready_to_commit(&target).await, Instant::now());
    target.broker().inject(Fault::on_any().disconnect().until_released());
    assert_eq!(consumer.close_timeout(A_WHILE).await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(start.elapsed(), A_WHILE);
}

#[tokio::test(start_paused = true)]
async fn joins_that_are_refused_for_ever_back_off() {
    for api in [ApiKey::JOIN_GROUP, ApiKey::SYNC_GROUP] {
        let target = filled().await;
        let refusals = target.broker().inject(Fault::on(api).error(ErrorCode::REBALANCE_IN_PROGRESS).until_released());
        poll_for_a_while(&mut target.member().build().await.unwrap()).await;
        assert!(refusals.hits() < 20, "{} attempts", refusals.hits());
    }
}

#[tokio::test(start_paused = true)]
async fn heartbeats_that_are_slower_than_their_interval_starve_neither_a_commit_nor_leaving() {
    let target = filled().await;
    target.broker().inject(Fault::on(ApiKey::HEARTBEAT).delay(Duration::from_millis(120)).times(100));
    let mut consumer = target.member().auto_commit(false).build().await.unwrap();
    let records = consumer.poll().await.unwrap();
    sleep(Duration::from_secs(1)).await;
    timeout(Duration::from_secs(1), consumer.commit(&records)).await.unwrap().unwrap();

    let rebalancing =
        Fault::on(ApiKey::HEARTBEAT).delay(Duration::from_secs(1)).error(ErrorCode::REBALANCE_IN_PROGRESS);
    target.broker().inject(rebalancing).wait_for_hits(1).await;
    let left = target.broker().inject(Fault::on(ApiKey::LEAVE_GROUP));
    consumer.close().await.unwrap();
    assert_eq!(left.hits(), 1);
}
