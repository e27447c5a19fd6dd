//! The share consumer and its runner when requests, nodes and handlers fail.

use std::{
    convert::Infallible,
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use ottla::{BoxError, DeadLetters, ErrorKind, HandlerError};
use ottla_broker::{
    ApiKey, Broker, BrokerBuilder,
    DeliveryState::{self, Acknowledged, Archived, Available},
    Fault,
};
use ottla_protocol::messages::api_versions::ApiVersionsRequest;
use ottla_tests::{Tap, Target, number, scenarios::shares::expect};
use tokio::time::{Instant, sleep, timeout};

mod in_memory {
    ottla_tests::every_share_scenario!(
        #[tokio::test(start_paused = true)]
        ottla_tests::Target::in_memory()
    );
}

const MINUTE: Duration = Duration::from_secs(60);

/// A queue of `count` numbers, with a share group's default times.
async fn queue(builder: BrokerBuilder, count: i64) -> Target {
    let target = Target::on(builder.start().await.unwrap()).await;
    target.queue(count, &[]).await;
    target
}

async fn states(target: &Target) -> Vec<(DeliveryState, u32)> {
    let records = target.broker().share_records(&target.group, &target.topic).await.unwrap();
    records.iter().map(|it| (it.state(), it.delivery_count())).collect()
}

async fn drained(target: &Target) {
    target.broker().wait_for_drained(&target.group, &target.topic).within(60 * MINUTE).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_acknowledgement_whose_reply_is_lost_is_unknown() {
    let target = queue(Broker::builder(), 2).await;
    let mut consumer = target.share_member().max_poll_records(1).build().await.unwrap();
    let (first, second) = (expect(&mut consumer, 0, 1).await, expect(&mut consumer, 1, 1).await);
    target.broker().inject(Fault::on(ApiKey::SHARE_ACKNOWLEDGE).lose_reply());
    assert_eq!(first.ack().await.unwrap_err().kind(), ErrorKind::AcknowledgementUnknown);
    assert!(second.is_lock_lost());
    let again = expect(&mut consumer, 1, 2).await;
    assert_eq!(second.reject().await.unwrap_err().kind(), ErrorKind::LockLost);
    again.ack().await.unwrap();
    assert_eq!(states(&target).await, [(Acknowledged, 1), (Acknowledged, 2)]);
}

#[tokio::test(start_paused = true)]
async fn one_lock_that_expired_unnoticed_does_not_fail_the_others() {
    let target = queue(Broker::builder(), 2).await;
    let mut consumer = target.share_member().max_poll_records(1).build().await.unwrap();
    let old = expect(&mut consumer, 0, 1).await;
    target.broker().advance_clock(Duration::from_secs(20)).await.unwrap();
    let new = expect(&mut consumer, 1, 1).await;
    target.broker().advance_clock(Duration::from_secs(20)).await.unwrap();
    let (old, new) = (old.ack(), new.ack());
    assert_eq!(old.await.unwrap_err().kind(), ErrorKind::LockLost);
    new.await.unwrap();
    assert_eq!(states(&target).await, [(Available, 1), (Acknowledged, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_message_is_renewed_up_to_the_cap_and_no_longer() {
    let target = queue(Broker::builder(), 1).await;
    let mut slow = target.share_member().renew_locks_for(5 * MINUTE).build().await.unwrap();
    let _held = expect(&mut slow, 0, 1).await;
    let began = Instant::now();
    drop(expect(&mut target.share_member().build().await.unwrap(), 0, 2).await);
    assert!((5 * MINUTE..6 * MINUTE).contains(&began.elapsed()), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_is_not_asked_acquires_nothing() {
    let target = queue(Broker::builder(), 50).await;
    let mut consumer = target.share_member().build().await.unwrap();
    for value in 0..3 {
        let message = expect(&mut consumer, value, 1).await;
        sleep(MINUTE).await;
        message.ack();
    }
    sleep(MINUTE).await;
    assert_eq!(states(&target).await[3..], [(Available, 0); 47]);
}

/// Accepts 0 and 2, rejects 3 and releases 1, and after `failure` expects only 1 and 4.
async fn survives(builder: BrokerBuilder, failure: impl AsyncFnOnce(&Target)) {
    let target = queue(builder, 5).await;
    let mut consumer = target.share_member().max_poll_records(1).build().await.unwrap();
    expect(&mut consumer, 0, 1).await.ack().await.unwrap();
    let released = expect(&mut consumer, 1, 1).await;
    expect(&mut consumer, 2, 1).await.ack().await.unwrap();
    expect(&mut consumer, 3, 1).await.reject().await.unwrap();
    released.release().await.unwrap();
    target.broker().run_compaction().await.unwrap();
    failure(&target).await;
    expect(&mut consumer, 1, 2).await.ack().await.unwrap();
    expect(&mut consumer, 4, 1).await.ack().await.unwrap();
    drained(&target).await;
}

#[tokio::test]
async fn progress_survives_a_restart_and_a_crash_on_disk() {
    let on_disk = || Broker::builder().temporary_data_dir().set("log.flush.interval.messages", 1);
    survives(on_disk(), async |target| target.broker().restart().await.unwrap()).await;
    survives(on_disk(), async |target| {
        target.broker().crash_node(1).await.unwrap();
        target.broker().start_node(1).await.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn progress_survives_a_new_leader_and_a_new_coordinator() {
    let cluster = || Broker::builder().nodes(3).set("default.replication.factor", 3);
    survives(cluster(), async |target| {
        let partition = (&*target.topic, 0);
        let leader = target.broker().partition(partition).unwrap().leader().unwrap();
        target.broker().move_leader(partition, leader % 3 + 1).await.unwrap();
    })
    .await;
    survives(cluster(), async |target| {
        let home = target.broker().group_partition(&target.group).unwrap();
        target.broker().crash_node(target.broker().partition(home).unwrap().leader().unwrap()).await.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_runner_with_one_slot_serves_every_broker_and_a_partition_that_is_added() {
    let target = Target::on(Broker::builder().nodes(3).start().await.unwrap()).await;
    target.create(3, &[]).await;
    let consumer = target.share_member().build().await.unwrap();
    consumer.wait_until_assigned().await.unwrap();
    let running = consumer.into_runner().run(async |_| Ok::<_, Infallible>(()));
    let feeding = async {
        for partition in [2, 0, 1, 1] {
            let began = Instant::now();
            target.fill(partition, 0..2).await;
            drained(&target).await;
            assert!(began.elapsed() < Duration::from_secs(1), "{:?}", began.elapsed());
        }
        target.client.admin().create_partitions(&target.topic, 4).await.unwrap();
        target.fill(3, 0..2).await;
        drained(&target).await;
    };
    tokio::select! {
        ended = running => panic!("{ended:?}"),
        () = feeding => assert_eq!(states(&target).await, [(Acknowledged, 1); 10]),
    }
}

#[tokio::test(start_paused = true)]
async fn a_runner_retries_in_place_and_then_stops_with_the_record_released() {
    let target = queue(Broker::builder(), 2).await;
    let attempts = Arc::new(Mutex::new(Vec::new()));
    let seen = attempts.clone();
    let runner = target.share_member().build().await.unwrap().into_runner().retries(2).retry_backoff(MINUTE, MINUTE);
    let error = runner.run(move |record| {
        seen.lock().unwrap().push((number(record.view()), record.attempt()));
        async { Err("the disk is full") }
    });
    assert_eq!(error.await.unwrap_err().kind(), ErrorKind::Application);
    assert_eq!(*attempts.lock().unwrap(), [(0, 1), (0, 2), (0, 3)]);
    assert_eq!(states(&target).await, [(Available, 1), (Available, 0)]);
}

/// It fails on 0, fails for good on 1, panics on 2, hangs on 3, and handles the rest.
async fn troubled(record: ottla::OwnedRecord) -> Result<(), BoxError> {
    match number(record.view()) {
        0 => Err("no luck".into()),
        1 => Err(HandlerError::permanent("nonsense").into()),
        2 => panic!("a bug"),
        3 => pending().await,
        _ => Ok(()),
    }
}

#[tokio::test(start_paused = true)]
async fn a_runner_leaves_failures_to_the_broker_or_to_its_own_dead_letters() {
    let target = queue(Broker::builder(), 5).await;
    let runner = target.share_member().renew_locks_for(MINUTE).build().await.unwrap().into_runner();
    tokio::select! {
        ended = runner.release_failures().run(troubled) => panic!("{ended:?}"),
        () = drained(&target) => {}
    }
    assert_eq!(states(&target).await, [(Archived, 5), (Archived, 1), (Archived, 5), (Archived, 5), (Acknowledged, 1)]);

    let target = queue(Broker::builder(), 5).await;
    let topic = target.create_other(1).await;
    let letters = DeadLetters::new(target.producer(&[]).await, &*topic);
    let runner = target.share_member().renew_locks_for(MINUTE).build().await.unwrap().into_runner();
    tokio::select! {
        ended = runner.concurrency(3).dead_letters(letters).run(troubled) => panic!("{ended:?}"),
        () = drained(&target) => {}
    }
    assert_eq!(states(&target).await, [(Acknowledged, 1); 5]);
    assert_eq!(target.broker().records(&topic).await.unwrap().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn closing_waits_only_so_long_for_a_parked_fetch_and_leaves_the_group() {
    for (park_ms, timeout_ms, taken_ms) in [(500, 30_000, 400), (60_000, 30_000, 2000), (500, 200, 100)] {
        let target = queue(Broker::builder(), 0).await;
        let mut consumer = target.share_member().set("fetch.max.wait.ms", park_ms).build().await.unwrap();
        consumer.wait_until_assigned().await.unwrap();
        timeout(Duration::from_millis(100), consumer.recv()).await.unwrap_err();
        let start = Instant::now();
        consumer.close_timeout(Duration::from_millis(timeout_ms)).await.unwrap();
        assert_eq!(start.elapsed().as_millis(), taken_ms);
        assert!(target.client.admin().describe_group(&target.group).await.unwrap().members().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_with_no_share_groups_fails_every_call_at_once() {
    let target = queue(Broker::builder(), 1).await;
    let tap = Tap::new(&target.endpoint);
    tap.rewrite::<ApiVersionsRequest>(|it| it.api_keys.retain(|api| api.api_key != ApiKey::SHARE_GROUP_HEARTBEAT));
    let client = tap.client().build().await.unwrap();
    let mut consumer = client.share_consumer().group("g").subscribe([&target.topic]).build().await.unwrap();
    let began = Instant::now();
    for _ in 0..2 {
        let error = consumer.recv().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Protocol && error.to_string().contains("need Kafka 4.2"), "{error}");
    }
    assert!(began.elapsed() < Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_builder_names_what_is_missing_and_what_belongs_to_the_group() {
    let target = Target::in_memory().await;
    let problems = target.client.share_consumer().build().await.unwrap_err().to_string();
    assert!(problems.contains("needs a group") && problems.contains("needs a topic"), "{problems}");
    let problem = target.share_member().set("auto.offset.reset", "earliest").build().await.unwrap_err().to_string();
    assert!(problem.contains("share.auto.offset.reset"), "{problem}");
}
