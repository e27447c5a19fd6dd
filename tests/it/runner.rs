//! A runner's concurrency, its policies for failure, and its shutdown.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use ottla::{DeadLetters, ErrorCode, ErrorKind, Runner};
use ottla_broker::{ApiKey, Fault};
use ottla_tests::{Target, read};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

/// One partition, with a record for each letter, which is its key.
async fn keyed(keys: &str) -> Target {
    let target = Target::in_memory().await;
    let producer = target.producer(&[]).await;
    for (number, key) in keys.chars().enumerate() {
        producer.enqueue(target.record().key(key.to_string()).value(number.to_string())).await.unwrap();
    }
    producer.close().await.unwrap();
    target
}

async fn runner(target: &Target) -> Runner {
    target.member().max_poll_interval(30 * SECOND).build().await.unwrap().into_runner()
}

fn until_caught_up(runner: Runner) -> Runner {
    let handle = runner.handle();
    runner.shutdown_on(async move { handle.wait_until_caught_up().await })
}

/// Runs `handler` on each offset. Gives the outcome, and each attempt's offset with the second at which it began.
async fn run<F>(runner: Runner, handler: fn(i64) -> F) -> (ottla::Result<()>, Vec<(i64, u64)>)
where
    F: Future<Output = Result<(), &'static str>> + Send + 'static,
{
    let (attempts, start) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
    let seen = attempts.clone();
    let outcome = runner.run(move |record| {
        seen.lock().unwrap().push((record.offset(), start.elapsed().as_secs()));
        handler(record.offset())
    });
    (tokio::spawn(outcome).await.unwrap(), attempts.lock().unwrap().clone())
}

async fn taking(seconds: u32, outcome: Result<(), &'static str>) -> Result<(), &'static str> {
    sleep(seconds * SECOND).await;
    outcome
}

#[tokio::test(start_paused = true)]
async fn as_many_run_as_are_allowed_and_a_busy_key_holds_up_only_itself() {
    let target = keyed("aaabcd").await;
    let (outcome, attempts) = run(until_caught_up(runner(&target).await.concurrency(3)), |_| taking(1, Ok(()))).await;
    outcome.unwrap();
    assert_eq!(attempts, [(0, 0), (3, 0), (4, 0), (1, 1), (5, 1), (2, 2)]);
    assert_eq!(target.committed(0).await, Some(6));
}

#[tokio::test(start_paused = true)]
async fn an_error_a_panic_or_a_hang_stops_the_runner_with_all_before_it_committed() {
    let failing = |offset| async move {
        match offset {
            2 => Err("two is bad"),
            3 => panic!("this test panics on purpose"),
            4 => std::future::pending().await,
            _ => Ok(()),
        }
    };
    let target = keyed("aaaaaa").await;
    for (offset, cause) in [(2, "two is bad"), (3, "panics on purpose"), (4, "max.poll.interval.ms")] {
        let (outcome, attempts) = run(runner(&target).await.concurrency(4), failing).await;
        let error = outcome.unwrap_err();
        assert!(error.kind() == ErrorKind::Application && error.to_string().contains(cause), "{error}");
        assert_eq!((attempts.last().unwrap().0, target.committed(0).await), (offset, Some(offset)));

        let skipper = target.grouped().assign([error.partition().unwrap()]).auto_commit(false).build().await.unwrap();
        skipper.commit(ottla::Offsets::new().with(error.partition().unwrap(), offset + 1)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_backoff_longer_than_every_timeout_keeps_the_membership_and_the_keys_order() {
    let target = keyed("aa").await;
    let joins = target.broker().inject(Fault::on(ApiKey::SYNC_GROUP).until_released());
    let dead_letters = DeadLetters::new(target.producer(&[]).await, "dead");
    let runner = runner(&target).await.retries(2).retry_backoff(9000 * SECOND, 100 * SECOND).dead_letters(dead_letters);
    let (outcome, attempts) =
        run(until_caught_up(runner), |offset| taking(0, if offset == 0 { Err("no") } else { Ok(()) })).await;
    outcome.unwrap();
    assert_eq!((attempts, joins.hits()), (vec![(0, 0), (0, 100), (0, 200), (1, 200)], 1));
}

#[tokio::test(start_paused = true)]
async fn a_record_whose_dead_letter_is_not_stored_is_not_committed() {
    let target = keyed("ab").await;
    target.broker().inject(Fault::on(ApiKey::PRODUCE).error(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    let runner = runner(&target).await.dead_letters(DeadLetters::new(target.producer(&[]).await, "dead"));
    let (outcome, _) = run(runner, |offset| taking(0, if offset == 1 { Err("no") } else { Ok(()) })).await;
    assert_eq!(outcome.unwrap_err().code(), Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    assert_eq!(target.committed(0).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn shutdown_finishes_what_comes_before_the_latest_start_as_far_as_time_allows_and_keeps_its_deadline() {
    let cases =
        [(60, 4, None, 15, 4), (15, 3, None, 10, 2), (10, 2, None, 5, 1), (3, 2, Some(ErrorKind::Timeout), 4, 0)];
    for (drain_seconds, started, error, seconds, committed) in cases {
        let (target, start) = (keyed("aaabaa").await, Instant::now());
        let runner =
            runner(&target).await.concurrency(2).shutdown_on(sleep(SECOND)).drain_timeout(drain_seconds * SECOND);
        let (outcome, attempts) = run(runner, |_| taking(5, Ok(()))).await;
        assert_eq!(attempts, [(0, 0), (3, 0), (1, 5), (2, 10)][..started]);
        assert_eq!((outcome.err().map(|error| error.kind()), start.elapsed().as_secs()), (error, seconds));
        assert_eq!(target.committed(0).await, Some(committed));
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_in_a_backoff_does_not_hold_up_a_rebalance_and_nothing_overtakes_it() {
    let target = keyed("aa").await;
    let eager = |name| target.member().set("partition.assignment.strategy", "range").instance_id(name).build();
    let runner =
        eager("b").await.unwrap().into_runner().concurrency(2).retries(9).retry_backoff(900 * SECOND, 900 * SECOND);
    let arriving = async {
        sleep(SECOND).await;
        let (mut next, start) = (eager("a").await.unwrap(), Instant::now());
        assert_eq!(read(&mut next, 2).await, [0, 1]);
        assert!(start.elapsed() < SECOND);
    };
    let ((outcome, attempts), ()) =
        tokio::join!(run(runner.shutdown_on(sleep(9 * SECOND)), |_| taking(0, Err("no"))), arriving);
    outcome.unwrap();
    assert_eq!(attempts, [(0, 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_runner_that_could_lose_records_or_never_run_is_refused() {
    let target = keyed("a").await;
    let careless = DeadLetters::new(target.producer(&[("acks", "0")]).await, "dead");
    let runners = [
        (runner(&target).await.concurrency(0), "concurrency"),
        (runner(&target).await.dead_letters(careless), "acks=0"),
        (target.member().auto_commit(false).build().await.unwrap().into_runner(), "enable.auto.commit"),
    ];
    for (runner, cause) in runners {
        let (outcome, attempts) = run(runner, |_| taking(0, Ok(()))).await;
        assert!(outcome.unwrap_err().to_string().contains(cause) && attempts.is_empty(), "{cause}");
    }
}
