//! What a consumer tells of itself when it does not move.

use std::time::Duration;

use ottla::{ApiKey, ConsumerHandle};
use ottla_tests::{Log, Target, idle, read};
use tokio::time::sleep;

async fn lag_soon(handle: &ConsumerHandle) -> i64 {
    sleep(Duration::from_secs(3)).await;
    handle.stats().lags().map(|(_, lag)| lag).sum()
}

#[tokio::test(start_paused = true)]
async fn lag_grows_while_a_partition_is_paused_or_the_buffer_is_full() {
    for pauses in [true, false] {
        let target = Target::in_memory().await;
        target.create(1, &[]).await;
        target.fill(0, 0..1000).await;
        let consumer = target.member().prefetch_kib(1).build().await.unwrap();
        consumer.wait_until_assigned().await.unwrap();
        if pauses {
            consumer.pause((&*target.topic, 0)).await.unwrap();
        }
        assert_eq!(lag_soon(&consumer.handle()).await, 1000);
        target.fill(0, 0..4000).await;
        assert_eq!(lag_soon(&consumer.handle()).await, 5000);
    }
}

#[tokio::test(start_paused = true)]
async fn records_that_are_taken_and_not_done_count_as_lag() {
    let target = Target::in_memory().await;
    target.create(1, &[]).await;
    target.fill(0, 0..10).await;
    let mut consumer = target.member().build().await.unwrap();
    let stuck = consumer.poll().await.unwrap();
    sleep(Duration::from_secs(10)).await;
    assert_eq!(lag_soon(&consumer.handle()).await, 10);
    consumer.close().await.unwrap();
    drop(stuck);

    let runner = target.member().build().await.unwrap().into_runner().concurrency(4);
    let handle = runner.handle();
    let _running = tokio::spawn(runner.run(|record| async move {
        if record.offset() == 0 {
            std::future::pending::<()>().await;
        }
        Ok::<_, ottla::Error>(())
    }));
    handle.wait_until_assigned().await.unwrap();
    assert_eq!(lag_soon(&handle).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_behind_an_open_transaction_is_logged() {
    let (log, target) = (Log::start(), Target::in_memory().await);
    target.create(1, &[]).await;
    let mut consumer = target.member().build().await.unwrap();
    let mut producer = target.transactional().build_transactional().await.unwrap();
    let warnings = || log.lines_with(&["WARN", "behind an open transaction", &target.topic]).len();
    for (seconds, expected) in [(20, 0), (20, 0), (40, 1)] {
        let transaction = producer.begin().await.unwrap();
        transaction.send(target.record().value("1")).await.unwrap();
        idle(&mut consumer, seconds).await;
        assert_eq!(warnings(), expected);
        transaction.commit().await.unwrap();
        read(&mut consumer, 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumers_own_client_id_is_on_its_lookups_and_commits() {
    let target = Target::in_memory().await;
    target.create(2, &[]).await;
    target.fill(0, 0..1).await;
    target.broker().clear_requests();
    let member = || target.member().set("client.id", "billing").build();
    let mut first = member().await.unwrap();
    let records = first.poll().await.unwrap();
    first.lag((&*target.topic, 0)).await.unwrap();
    first.committed((&*target.topic, 0)).await.unwrap();
    // The commit goes out while this member's join is held.
    let held =
        target.broker().inject(ottla_broker::Fault::on(ApiKey::SYNC_GROUP).delay(Duration::from_secs(1)).times(2));
    let _second = member().await.unwrap();
    idle(&mut first, 1).await;
    held.wait_for_hits(2).await;
    first.commit(&records).await.unwrap();

    for api in [ApiKey::LIST_OFFSETS, ApiKey::OFFSET_FETCH, ApiKey::OFFSET_COMMIT] {
        let requests = target.broker().requests();
        let ids = Vec::from_iter(requests.iter().filter(|request| request.api() == api).map(|it| it.client_id()));
        assert!(ids.len() >= 2 && ids.iter().all(|id| *id == Some("billing")), "{api}: {ids:?}");
    }
}
